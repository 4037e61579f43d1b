"""The DCS that etcd provides."""

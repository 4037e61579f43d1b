"""The lab with HAProxy, etcd and Patroni, in network namespaces."""

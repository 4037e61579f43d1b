"""The distributed configuration store (DCS): it elects a leader and keeps the cluster's state."""

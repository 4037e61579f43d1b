"""greenpool's watchdog: a program of its own that elects a leader, keeps the cluster view and holds the virtual IP."""

"""Tests that need more of the machine: namespaces, watchdog daemons, etcd, Patroni, a browser, other languages."""

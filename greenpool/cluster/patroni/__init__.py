"""Patroni as the source of the cluster's topology."""

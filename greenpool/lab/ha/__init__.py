"""The two-node lab, in network namespaces."""

"""The two-host lab, with a witness or a fence, in network namespaces."""

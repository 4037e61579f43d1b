"""What is known and decided about a cluster, and the rules that follow from it. No I/O."""

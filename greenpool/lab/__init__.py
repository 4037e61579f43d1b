"""Throw-away PostgreSQL servers and greenpool instances, for the demo, the tests and the benchmarks."""

"""Benchmarks of greenpool beside PostgreSQL itself, PgBouncer and Pgpool-II. Run `python -m bench --help`."""

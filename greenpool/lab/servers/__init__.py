"""Throw-away PostgreSQL, memcached and greenpool processes."""

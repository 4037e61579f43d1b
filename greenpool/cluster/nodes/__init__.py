"""Talking to the PostgreSQL servers: connections, queries, changes and the operator's scripts."""

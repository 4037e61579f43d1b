"""Watching the PostgreSQL nodes, and changing which of them serve: checks, failover, switchover and recovery."""

"""Runs clients direct and through greenpool, and compares. scripts/clients starts it; see docs/clients.md."""

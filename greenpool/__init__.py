"""A PostgreSQL proxy that pools connections, balances reads and fails over."""

__version__ = "0.1.0"

"""The SQL commands that greenpool answers itself."""

from greenpool.admin.sql.console import Console

__all__ = ["Console"]

"""Metrics, health routes and the status page, served by the control process."""

from greenpool.admin.http.server import HttpServer

__all__ = ["HttpServer"]

"""Logging. Code logs through the standard library; `setup` gives that Pgpool-II's levels, forms and destinations.

A record's `extra` may hold detail, hint, user, database, application, sqlstate and severity.
"""

from greenpool.log.levels import is_sent_to_client
from greenpool.log.process import dropped, flush, for_session, rotate, setup

__all__ = ["dropped", "flush", "for_session", "is_sent_to_client", "rotate", "setup"]

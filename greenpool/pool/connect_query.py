"""An entry's connect_query, which runs once on each new server connection.

What it sets becomes part of each session's start-up settings. So that holds whoever used the connection before, and
names are looked up under the search_path that it has chosen.
"""

import logging
import re

from greenpool.config import Config
from greenpool.pool.internal_query import reading, simple
from greenpool.pool.login_queries import settings_made
from greenpool.pool.server import Server
from greenpool.pool.session_settings import intern_settings
from greenpool.pool.target import Target
from greenpool.sql.builtins import setting_name

log = logging.getLogger(__name__)

_DOTTED_NAME = re.compile(r"[\w$]+(?:\.[\w$]+)+")  # PostgreSQL cannot list custom settings


def run_connect_query(config: Config, target: Target, server: Server) -> None:
    """As in PgBouncer, its failure is only logged."""
    entry = config.entry(target.alias)
    if entry is None or not entry.connect_query:
        return
    error = simple(server, entry.connect_query).error
    simple(server, "ROLLBACK" if error else "BEGIN; COMMIT")  # it may have left a transaction open
    if error:
        log.warning("connect_query failed: %s", error.message, extra={"user": target.user, "database": target.alias})
    custom = [*_DOTTED_NAME.findall(entry.connect_query.replace('"', "")), *config.settings.custom_settings]
    with reading(server):
        values = settings_made(server, target.user, map(setting_name, custom))
    defaults = dict(server.login.baseline.defaults)
    made = {name: value for name, value in values.items() if "." not in name or value != defaults.get(name, b"")}
    server.custom_settings.update(name for name in made if "." in name)
    server.session_settings = server.login.connect_settings = intern_settings(made)

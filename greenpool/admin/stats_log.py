"""log_stats: a line about the traffic for each stats_period, in the form that readers of PgBouncer's log parse."""

import logging
import time
from collections.abc import Callable
from typing import NoReturn

import gevent

from greenpool.admin.tables.traffic import Averages
from greenpool.config import Settings
from greenpool.ipc.counters import Counters

log = logging.getLogger(__name__)

_LOOK_AGAIN = 5.0  # seconds, so that a reload need not wait out a long period
_FIGURES = {
    "xact_count": "{} xacts/s",
    "query_count": "{} queries/s",
    "client_parse_count": "{} client parses/s",
    "server_parse_count": "{} server parses/s",
    "bind_count": "{} binds/s",
    "received": "in {} B/s",
    "sent": "out {} B/s",
    "xact_time": "xact {} us",
    "query_time": "query {} us",
    "wait_time": "wait {} us",
}


def log_stats(counters: Counters, settings: Callable[[], Settings]) -> NoReturn:
    averages, sampled = None, 0.0
    while True:
        now, period = time.monotonic(), settings().stats_period
        if not settings().log_stats:
            averages, sampled = None, now
        elif averages is None:
            averages, sampled = Averages(counters.database_totals(), now), now
        elif now - sampled >= period:
            averages.sample(totals := counters.database_totals(), now)
            figures, sampled = averages.of(totals), now
            log.info("stats: %s", ", ".join(text.format(figures[name]) for name, text in _FIGURES.items()))
        gevent.sleep(min(sampled + period - now, _LOOK_AGAIN))

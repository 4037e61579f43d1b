"""The logging of this process."""

import logging
import os

from greenpool.config.settings import Settings
from greenpool.errors import UserError
from greenpool.log.crashes import install_hooks
from greenpool.log.handler import Handler
from greenpool.log.levels import is_logged

_OUR_LOGGERS = ("greenpool", "greenpool_watchdog", "__main__")
_FIRST_PROCESS = ("main", "supervisor")

_log = logging.getLogger(__name__)
_handler: Handler | None = None


def setup(settings: Settings, process: str, debug: bool = False) -> None:
    """For each process to call when it starts, after any monkey-patching, and again after a reload."""
    global _handler
    if _handler is None:
        _handler = Handler(settings, process, debug)
        _handler.collector.rotation_wanted = process in _FIRST_PROCESS  # each start begins a file
        os.register_at_fork(after_in_child=_handler.after_fork)
    _handler.configure(settings, process, debug)
    logging.getLogger().handlers[:] = [_handler]
    level = logging.DEBUG if debug or is_logged("DEBUG", settings.log_min_messages) else logging.INFO
    for logger in map(logging.getLogger, _OUR_LOGGERS):  # libraries keep the root's level, WARNING
        if logger.level != level:  # setLevel writes to every logger, so a child would copy all their pages
            logger.setLevel(level)
    logging.captureWarnings(True)
    install_hooks()


def for_session(logger: logging.Logger, settings: Settings, level: int, message: str, **extra: object) -> None:
    """Logs by a session's own log_min_messages and log_error_verbosity, which may ask for more than the process's."""
    file, line, function, _ = logger.findCaller(stacklevel=2)
    extra["settings"] = settings
    logger.handle(logger.makeRecord(logger.name, level, file, line, message, (), None, function, extra))


def rotate() -> None:
    """Begins a new log file. Any one process may ask, and the others follow."""
    if _handler is None or "files" not in _handler.destinations:
        raise UserError("there is no log file to rotate: logging_collector is off, or log_destination lacks stderr")
    _handler.collector.rotation_wanted = True
    _log.info("began a new log file on request")


def flush() -> None:
    """Waits, for a second at most, until what was logged is written. For use before os._exit and exec."""
    if _handler is not None:
        _handler.flush()


def dropped() -> int:
    """How many messages this process could not write."""
    return sum(spool.dropped for spool in _handler.spools.values()) if _handler else 0

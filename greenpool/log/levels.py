"""PostgreSQL's message levels, and how the standard library's map onto them."""

import logging

_DEBUG = ("debug5", "debug4", "debug3", "debug2", "debug1")
# LOG is routine for a client but important to an operator, so the two orders differ.
_LOG_ORDER = (*_DEBUG, "info", "notice", "warning", "error", "log", "fatal", "panic")
_CLIENT_ORDER = (*_DEBUG, "log", "info", "notice", "warning", "error", "fatal", "panic")
_LOG_RANK = {name: rank for rank, name in enumerate(_LOG_ORDER)} | {"debug": _LOG_ORDER.index("debug1")}
_CLIENT_RANK = {name: rank for rank, name in enumerate(_CLIENT_ORDER)} | {"debug": _CLIENT_ORDER.index("debug1")}
_SEVERITIES = (
    (logging.CRITICAL, "FATAL"),
    (logging.ERROR, "ERROR"),
    (logging.WARNING, "WARNING"),
    (logging.INFO, "LOG"),
)


def severity_of(level: int) -> str:
    return next((severity for least, severity in _SEVERITIES if level >= least), "DEBUG")


def is_logged(severity: str, log_min_messages: str) -> bool:
    return _LOG_RANK.get(severity.lower(), len(_LOG_ORDER)) >= _LOG_RANK[log_min_messages]


def is_sent_to_client(severity: str, client_min_messages: str) -> bool:
    """Errors always are, since the protocol needs them, and so is INFO, as in PostgreSQL."""
    rank = _CLIENT_RANK.get(severity.lower(), len(_CLIENT_ORDER))
    return severity.upper() == "INFO" or rank >= min(_CLIENT_RANK[client_min_messages], _CLIENT_RANK["error"])

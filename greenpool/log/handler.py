"""The one logging handler of a process."""

import logging
import os
import time
import traceback
from functools import partial
from pathlib import Path

from greenpool.config.settings import Settings
from greenpool.log.collector import Collector
from greenpool.log.crashes import summarize
from greenpool.log.levels import is_logged, severity_of
from greenpool.log.lines import Event, as_json, as_text, printable
from greenpool.log.sinks import Descriptor, PlainFile, Syslog
from greenpool.log.spool import Spool

FLUSH_SECONDS = 1.0

_DEFAULT_SQLSTATES = {"ERROR": "XX000", "FATAL": "XX000", "WARNING": "01000"}


class Handler(logging.Handler):
    def __init__(self, settings: Settings, process: str, debug: bool = False, fd: int = 2) -> None:
        super().__init__()
        self.collector = Collector(settings)
        self.syslog = Syslog()
        self.file = PlainFile()
        self.spools = {
            name: Spool(sink, partial(self._describe_loss, name))
            for name, sink in (
                ("stderr", Descriptor(fd)),
                ("files", self.collector),
                ("syslog", self.syslog),
                ("log_file", self.file),
            )
        }
        self._fd = fd
        self.count = 0
        self.configure(settings, process, debug)

    def configure(self, settings: Settings, process: str, debug: bool) -> None:
        self.settings = self.collector.settings = settings
        self.process = process
        self.debug = debug
        self.destinations = [
            "files" if name == "stderr" and settings.logging_collector else name
            for name in dict.fromkeys(settings.log_destination or ("stderr",))
        ]
        if settings.log_file and not _is_open_as(settings.log_file, self._fd):
            self.file.path = settings.log_file
            self.destinations.append("log_file")

    def after_fork(self) -> None:
        self.count = 0
        self.collector.rotation_wanted = False
        for spool in self.spools.values():
            spool.reset()

    def handle(self, record: logging.LogRecord) -> bool:
        """Takes no lock, unlike the method that it replaces: the lock may be gevent's, and threads log too."""
        settings = getattr(record, "settings", self.settings)  # a session's own, after PGPOOL SET
        severity = getattr(record, "severity", None) or severity_of(record.levelno)
        if not (self.debug or is_logged(severity, settings.log_min_messages)):
            return False
        event = self._event(record, severity, settings)
        for name in self.destinations:
            self.spools[name].put(self._render(event, name))
        return True

    def flush(self) -> None:
        deadline = time.monotonic() + FLUSH_SECONDS
        for spool in self.spools.values():
            spool.flush(deadline)

    def _event(self, record: logging.LogRecord, severity: str, settings: Settings) -> Event:
        self.count += 1
        event = Event(record.created, severity, _message(record), self.process, os.getpid(), self.count)
        terse = settings.log_error_verbosity == "terse"
        for name in ("user", "database", "application", *(() if terse else ("detail", "hint"))):
            setattr(event, name, str(getattr(record, name, None) or ""))
        if settings.log_error_verbosity == "verbose":
            event.sqlstate = getattr(record, "sqlstate", None) or _DEFAULT_SQLSTATES.get(severity, "00000")
            event.location = f"{record.funcName}, {record.filename}:{record.lineno}"
        if record.exc_info and (error := record.exc_info[1]) is not None:
            if record.levelno >= logging.ERROR:
                doing = event.message.removeprefix("internal error").lstrip(":, ")
                event.message = summarize(error) + (f" ({doing})" if doing else "")
            if self.debug or is_logged("DEBUG", settings.log_min_messages):
                event.trace = tuple("".join(traceback.format_exception(error)).splitlines())
        return event

    def _render(self, event: Event, destination: str) -> bytes:
        settings = self.settings
        lines = as_json(event) if settings.log_format == "json" else as_text(event, settings.log_line_prefix)
        if destination != "syslog":
            return lines
        ident = printable(settings.syslog_ident)
        return Syslog.frame(lines, event.severity, settings.syslog_facility, ident, event.pid)

    def _describe_loss(self, destination: str, count: int) -> bytes:
        message = f"dropped {count} log messages while the log was blocked or could not be written"
        return self._render(Event(time.time(), "WARNING", message, self.process, os.getpid(), self.count), destination)


def _is_open_as(path: Path, fd: int) -> bool:
    """As with /dev/stderr in a container, where each line would come twice."""
    try:
        return os.path.samestat(os.stat(path), os.fstat(fd))
    except OSError:
        return False


def _message(record: logging.LogRecord) -> str:
    try:
        return record.getMessage()
    except (TypeError, ValueError, KeyError):  # a slip in a log call must not end the session that made it
        return f"internal error: bad log arguments at {record.filename}:{record.lineno} for: {record.msg}"

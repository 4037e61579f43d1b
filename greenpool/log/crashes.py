"""Turns an exception that nobody expected into one log line, wherever it surfaces."""

import logging
import sys
import threading
import traceback
from pathlib import PurePath
from typing import Any

_log = logging.getLogger(__name__)

# The text of other exceptions often quotes the value at fault, which may be a password or a client's data.
_TEXT_IS_SAFE = (AssertionError, AttributeError, ImportError, IndexError, NameError, OSError, RuntimeError, TypeError)


def summarize(error: BaseException) -> str:
    """The type and the place: the innermost line of our own code, and the line that raised if that is another."""
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    ours = [frame for frame in frames if PurePath(frame[0]).parent.match("greenpool*") or "greenpool/" in frame[0]]
    places = dict.fromkeys(f"{'/'.join(PurePath(file).parts[-2:])}:{line}" for file, line in ours[-1:] + frames[-1:])
    text = f": {error}" if isinstance(error, _TEXT_IS_SAFE) and str(error) else ""
    return f"internal error: {type(error).__name__} at {', raised in '.join(places) or 'an unknown place'}{text}"


def install_hooks() -> None:
    sys.excepthook = lambda _type, error, _traceback: _report(error)
    sys.unraisablehook = lambda failure: _report(failure.exc_value)
    threading.excepthook = lambda failure: _report(failure.exc_value)
    hub: Any = sys.modules.get("gevent.hub")
    if hub is not None:
        hub.Hub.print_exception = lambda _hub, _context, _type, error, _traceback: _report(error)


def _report(error: object) -> None:
    if isinstance(error, BaseException) and not isinstance(error, KeyboardInterrupt | SystemExit):
        _log.error("", exc_info=error)

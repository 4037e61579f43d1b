"""Running the control process's background tasks."""

import logging
from collections.abc import Callable
from typing import Any

from greenpool.errors import UserError

log = logging.getLogger(__name__)


def guarded(task: Callable[..., object], *args: Any) -> None:
    """One task's failure must not end the checks."""
    try:
        task(*args)
    except UserError as error:
        log.warning("%s", error)
    except Exception:
        log.exception("internal error in the control process")

"""Who may run what."""

from greenpool.errors import PgError
from greenpool.session.console import Caller


def require_monitor(caller: Caller, action: str) -> None:
    if caller.was_superuser and not caller.may_monitor:
        require_admin(caller, action)
    if not caller.may_monitor:
        raise PgError("42501", f"permission denied to {action}", hint=_hint(caller, "admin_users or stats_users"))


def require_monitor_as_pgbouncer(caller: Caller, action: str) -> None:
    """For what Pgpool-II shows to every client, and PgBouncer only in its console."""
    if caller.settings.auth_type != "server":
        require_monitor(caller, action)


def require_admin(caller: Caller, action: str) -> None:
    if caller.is_admin:
        return
    message = f"permission denied to {action}"
    if not caller.was_superuser:
        raise PgError("42501", message, hint=_hint(caller, "admin_users"))
    if action != "run RESUME":  # or a pause could outlast the servers that it was made for
        detail = f'No server could be asked whether "{caller.user}" is still a superuser.'
        raise PgError(
            "42501", message, detail, "Connect again, or as one of admin_users, or use the greenpool command."
        )


def _hint(caller: Caller, lists: str) -> str:
    if caller.settings.auth_type != "server":
        return f"Connect to the database pgbouncer as one of {lists}."
    return f"Connect as a PostgreSQL superuser, or as one of {lists}."

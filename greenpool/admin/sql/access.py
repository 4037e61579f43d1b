"""Who may run what."""

from greenpool.errors import PgError
from greenpool.session.console import Caller


def require_monitor(caller: Caller, action: str) -> None:
    if caller.was_superuser and not caller.may_monitor:
        require_admin(caller, action)
    if not caller.may_monitor:
        hint = "Connect as a PostgreSQL superuser, or as one of admin_users or stats_users."
        raise PgError("42501", f"permission denied to {action}", hint=hint)


def require_admin(caller: Caller, action: str) -> None:
    if caller.is_admin:
        return
    message = f"permission denied to {action}"
    if not caller.was_superuser:
        raise PgError("42501", message, hint="Connect as a PostgreSQL superuser, or as one of admin_users.")
    if action != "run RESUME":  # or a pause could outlast the servers that it was made for
        detail = f'No server could be asked whether "{caller.user}" is still a superuser.'
        raise PgError(
            "42501", message, detail, "Connect again, or as one of admin_users, or use the greenpool command."
        )

"""Who may run what."""

from greenpool.errors import PgError
from greenpool.session.console import Caller


def require_admin(caller: Caller, action: str) -> None:
    if not caller.is_admin:
        raise PgError(
            "42501",
            f"permission denied to {action}",
            hint="Connect as a PostgreSQL superuser, or as one of admin_users in pgpool.conf.",
        )

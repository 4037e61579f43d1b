"""The roles as which greenpool logs in to a node for work of its own."""

from dataclasses import dataclass, field

from greenpool.config import Settings


@dataclass(frozen=True, slots=True)
class NodeLogin:
    user: str
    password: str = field(repr=False)
    database: str

    @classmethod
    def for_roles(cls, settings: Settings, node: int) -> "NodeLogin":
        if settings.sr_check_user:
            return cls(settings.sr_check_user, settings.sr_check_password, settings.sr_check_database or "postgres")
        return cls.for_health(settings, node)

    @classmethod
    def for_health(cls, settings: Settings, node: int) -> "NodeLogin":
        parts = ("user", "password", "database")
        user, password, database = (settings.for_node(f"health_check_{part}", node) for part in parts)
        if not user:
            user, password = settings.sr_check_user or "postgres", password or settings.sr_check_password
        return cls(user, password, database or "postgres")

    @classmethod
    def for_changes(cls, settings: Settings, node: int) -> "NodeLogin":
        if settings.recovery_user:
            return cls(settings.recovery_user, settings.recovery_password, settings.recovery_database or "postgres")
        return cls.for_roles(settings, node)

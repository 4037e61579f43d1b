"""Which change to the list of watchdog members a reload may make."""

from greenpool.config.errors import ConfigError
from greenpool.config.settings import Settings

MEMBER_PARAMS = frozenset(
    ("hostname", "wd_port", "pgpool_port", "wd_witness", "heartbeat_hostname", "heartbeat_port", "heartbeat_device")
)


def added_or_removed(running: Settings, new: Settings) -> int | None:
    """The one member that a reload adds or removes. Raises ConfigError if there are more."""
    if not all(settings.use_watchdog and settings.wd_arbiter == "builtin" for settings in (running, new)):
        return None
    changed = sorted(running.members.keys() ^ new.members.keys())
    if len(changed) > 1:
        raise ConfigError(
            f"members {' and '.join(map(str, changed))} would be added or removed together, and the old and the new "
            "list could then each have a majority. Change one member at a time, and reload every member after each."
        )
    if running.node_id in changed:
        raise ConfigError(f"this is member {running.node_id}, which cannot remove itself. Stop greenpool here instead.")
    return changed[0] if changed else None

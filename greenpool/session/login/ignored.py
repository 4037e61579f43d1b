"""ignore_startup_parameters: what a client sends at its login, and the operator wants dropped."""

from dataclasses import replace

from greenpool.config import Settings
from greenpool.wire.startup import Startup

_NEVER_IGNORED = ("application_name", "client_encoding", "datestyle", "standard_conforming_strings", "timezone")


def without_ignored(startup: Startup, settings: Settings) -> Startup:
    """As in PgBouncer, `options` stands for every setting inside that parameter, and tracked settings are kept."""
    if not settings.ignore_startup_parameters:
        return startup
    ignored = {name.lower() for name in settings.ignore_startup_parameters}
    if "options" in ignored:
        ignored |= startup.settings.keys() - {name.lower() for name in startup.parameters}
    ignored -= {*_NEVER_IGNORED, *(name.lower() for name in settings.track_extra_parameters)}
    return replace(startup, settings={name: value for name, value in startup.settings.items() if name not in ignored})

"""The settings for a cluster that entries' hosts form, as a pgpool.conf that listed those hosts would have them.

With these, the code that watches and uses pgpool.conf's nodes serves any cluster.
"""

from typing import Any

from greenpool.config.databases import ANY, ClusterSpec, DatabaseEntry, Databases
from greenpool.config.settings import Backend, Settings

# greenpool never promotes or repairs a node of such a cluster, and no other instance has a say in its state.
_LEFT_TO_OTHERS: dict[str, Any] = {
    **dict.fromkeys(("failover_command", "failback_command", "follow_primary_command", "fence_command"), ""),
    **dict.fromkeys(("use_watchdog", "auto_rejoin", "auto_failback", "fleet_share_connections"), False),
    "patroni_urls": (),
    "synchronous_mode": "off",
    "backend_clustering_mode": "streaming_replication",
}
_REDIRECT_LISTS = ("user", "database", "app_name")


def settings_for(cluster: ClusterSpec, settings: Settings, databases: Databases) -> Settings:
    entries = [entry for entry in databases.values() if cluster in entry.clusters]
    return settings.replace(
        backends={node: Backend(node, host.name, host.port, weight=1.0) for node, host in enumerate(cluster.hosts)},
        numbered={},  # these, like the numbers in the redirect lists, mean the nodes of pgpool.conf
        failover_method="follow" if len(cluster.hosts) > 1 else "command",
        **_LEFT_TO_OTHERS,
        **_redirects_by_role(settings),
        **_check_login(settings, entries),
    )


def _redirects_by_role(settings: Settings) -> dict[str, Any]:
    names = (f"{kind}_redirect_preference_list" for kind in _REDIRECT_LISTS)
    return {name: tuple(each for each in getattr(settings, name) if isinstance(each.target, str)) for name in names}


def _check_login(settings: Settings, entries: list[DatabaseEntry]) -> dict[str, str]:
    """A role that an entry names is known to exist on its hosts, which cannot be said of sr_check_user."""
    logins = [(entry.user, entry.stored_password(settings.ini is not None), entry) for entry in entries if entry.user]
    logins += [(entry.auth_user, "", entry) for entry in entries if entry.auth_user]
    if settings.auth_user and not (settings.sr_check_user or settings.health_check_user):
        logins += [(settings.auth_user, "", entry) for entry in entries]
    if not logins:
        return {}
    user, password, entry = logins[0]
    database = entry.dbname or (settings.sr_check_database if entry.name == ANY else entry.name)
    login = {"user": user, "password": password, "database": database}
    return {f"{check}_{part}": value for check in ("sr_check", "health_check") for part, value in login.items()}

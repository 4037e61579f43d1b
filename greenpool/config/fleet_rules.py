"""Rules that span the parameters of etcd, Patroni and the fleet."""

import os
from collections.abc import Iterator

from greenpool.config.reader import Reading
from greenpool.config.settings import Settings
from greenpool.config.table import PARAMS
from greenpool.config.table.fleet import has_peers, uses_etcd

LEAST_DEADTIME = 3  # etcd may take two seconds to elect a leader, and no lease is renewed meanwhile

Problems = Iterator[tuple[str, str]]


def check_fleet(reading: Reading) -> None:
    settings, findings = reading.settings, reading.findings
    for rule in (_etcd, _patroni, _fleet):
        for name, text in rule(settings):
            findings.error(reading.place_of(name), name, text)
    for name, why in _idle(settings):
        if (name, None) in reading.places and getattr(settings, name) != getattr(Settings(), name):
            findings.no_effect(reading.place_of(name), name, why)
    if any(network.prefixlen == 0 for network in settings.proxy_protocol_from):
        text = "includes every address, so any client can claim any address before pool_hba.conf"
        findings.warn(reading.place_of("proxy_protocol_from"), "proxy_protocol_from", text)


def _etcd(settings: Settings) -> Problems:
    if settings.wd_arbiter != "etcd":
        return
    if not settings.use_watchdog:
        yield "wd_arbiter", "etcd needs use_watchdog = on"
        return
    if not settings.wd_etcd_endpoints:
        yield "wd_arbiter", "etcd needs wd_etcd_endpoints"
    if not settings.wd_etcd_prefix.strip("/"):
        yield "wd_etcd_prefix", "must name something, as /greenpool/ does"
    if settings.wd_heartbeat_deadtime < LEAST_DEADTIME:
        yield "wd_heartbeat_deadtime", f"must be at least {LEAST_DEADTIME} s with etcd, to outlast etcd's own elections"
    if any(member.witness for member in settings.members.values()):
        yield "wd_arbiter", "etcd needs no witness; remove wd_witnessN"
    if settings.wd_etcd_password and not settings.wd_etcd_user:
        yield "wd_etcd_password", "needs wd_etcd_user"
    yield from _certificates(settings, "wd_etcd", settings.wd_etcd_endpoints)


def _patroni(settings: Settings) -> Problems:
    if not settings.patroni_urls:
        return
    if settings.failover_method != "follow":
        yield "patroni_urls", "needs failover_method = follow, since Patroni alone may promote its members"
    if settings.backend_clustering_mode != "streaming_replication":
        yield "patroni_urls", "needs backend_clustering_mode = streaming_replication"
    if any(backend.always_primary for backend in settings.backends.values()):
        yield "patroni_urls", "cannot be used with the flag ALWAYS_PRIMARY, since Patroni chooses the primary"
    yield from _certificates(settings, "patroni", settings.patroni_urls)


def _certificates(settings: Settings, prefix: str, urls: tuple[str, ...]) -> Problems:
    files = {name: getattr(settings, name) for name in (f"{prefix}_ca_cert", f"{prefix}_cert", f"{prefix}_key")}
    for name, path in files.items():
        if path and not (os.path.isfile(path) and os.access(path, os.R_OK)):
            yield name, f"{path} is not a file that this user can read"
        elif path and (plain := [url for url in urls if not url.startswith("https:")]):
            yield name, f"is set, but {plain[0]} does not use TLS; write https://"
    if bool(files[f"{prefix}_cert"]) != bool(files[f"{prefix}_key"]):
        yield f"{prefix}_cert", f"and {prefix}_key must be set together"


def _fleet(settings: Settings) -> Problems:
    if settings.fleet_peers and settings.use_watchdog:
        yield "fleet_peers", "is for instances without a watchdog; the watchdog's members find each other"
    elif (settings.fleet_peers or uses_etcd(settings)) and not settings.wd_authkey:
        name = "fleet_peers" if settings.fleet_peers else "wd_arbiter"
        yield name, "needs wd_authkey, the secret by which instances know each other"
    if settings.fleet_share_connections:
        if not has_peers(settings):
            yield "fleet_share_connections", "needs other instances: set use_watchdog or fleet_peers"
        if not settings.max_db_connections:
            yield "fleet_share_connections", "needs max_db_connections, the number to share out"
        elif settings.max_db_connections < len(settings.fleet_peers or settings.members):
            yield "max_db_connections", "is less than the number of instances, so some would get no connection"


_VOTING = (
    "wd_lifecheck_method",
    "enable_consensus_with_half_votes",
    "wd_remove_shutdown_nodes",
    "wd_lost_node_removal_timeout",
    "wd_no_show_node_removal_timeout",
)


def _idle(settings: Settings) -> Problems:
    """Parameters that would do nothing here, and why."""
    if uses_etcd(settings):
        yield from ((name, "etcd tells which members are alive") for name in _VOTING)
    else:
        yield from ((name, "wd_arbiter is not etcd") for name in PARAMS if name.startswith("wd_etcd_"))
        if not settings.fleet_peers:
            why = "neither wd_arbiter = etcd nor fleet_peers is set"
            yield from ((name, why) for name in ("fleet_address", "fleet_port"))
    if not settings.patroni_urls:
        yield from ((name, "patroni_urls is not set") for name in PARAMS if name.startswith("patroni_"))

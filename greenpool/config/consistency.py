"""Rules that span several parameters."""

import ipaddress
import os

from greenpool.config.auto_rejoin import check_auto_rejoin
from greenpool.config.fencing import is_fenced_pair, nodes_of
from greenpool.config.fleet_rules import check_fleet
from greenpool.config.param import Index
from greenpool.config.reader import Reading
from greenpool.config.settings import Settings
from greenpool.config.table import PARAMS
from greenpool.config.work_dir import default_folder, is_open_to_all

_REDIRECT_LISTS = [f"{kind}_redirect_preference_list" for kind in ("user", "database", "app_name")]


def check_consistency(reading: Reading) -> None:
    for rule in (
        _nodes,
        _orphans,
        _redirects,
        _weights,
        check_auto_rejoin,
        _limits,
        _listeners,
        _logins,
        _log_folder,
        _work_dir,
        _watchdog,
        _fencing,
        _authkey,
        check_fleet,
    ):
        rule(reading)


def _error(reading: Reading, name: str, text: str, index: int | None = None) -> None:
    reading.findings.error(reading.place_of(name, index), name if index is None else f"{name}{index}", text)


def _warn(reading: Reading, name: str, text: str, index: int | None = None) -> None:
    reading.findings.warn(reading.place_of(name, index), name if index is None else f"{name}{index}", text)


def _nodes(reading: Reading) -> None:
    settings = reading.settings
    if not settings.backends and not settings.patroni_urls and settings.ini is None and not reading.databases:
        _warn(reading, "backend_port", "is not set, so there is no PostgreSQL server to send clients to", 0)
    fixed = [backend.id for backend in settings.backends.values() if backend.always_primary]
    for node in fixed[1:]:
        _error(reading, "backend_flag", f"node {fixed[0]} is ALWAYS_PRIMARY already, and only one can be", node)
    for backend in settings.backends.values():
        if settings.recovery_1st_stage_command and not backend.data_directory:
            _error(reading, "recovery_1st_stage_command", f"needs backend_data_directory{backend.id} to be set")


def _orphans(reading: Reading) -> None:
    """A node exists only once it has a port, which is easy to forget."""
    settings = reading.settings
    reported = {finding.name for finding in reading.findings}
    for (name, node), value in settings.numbered.items():
        about_a_node = name.startswith("backend_") or PARAMS[name].index is Index.OPTIONAL
        if about_a_node and value and node not in settings.backends and f"backend_port{node}" not in reported:
            why = f"there is no node {node}, because backend_port{node} is not set"
            reading.findings.no_effect(reading.place_of(name, node), f"{name}{node}", why)


def _redirects(reading: Reading) -> None:
    for name in _REDIRECT_LISTS:
        for redirect in getattr(reading.settings, name):
            if isinstance(redirect.target, int) and redirect.target not in reading.settings.backends:
                _warn(reading, name, f"names node {redirect.target}, which does not exist")


def _weights(reading: Reading) -> None:
    """A weight is 0 unless it is set, which is easy to miss. A 0 that is written out is taken to be meant."""
    settings = reading.settings
    has_standbys = len(settings.backends) > 1 or settings.patroni_urls
    if not has_standbys or not settings.load_balance_mode or settings.backend_clustering_mode == "raw":
        return
    redirects = (getattr(settings, name) for name in _REDIRECT_LISTS)
    redirected_to = {redirect.target for entries in redirects for redirect in entries}
    reported = {finding.name for finding in reading.findings}
    for node, backend in settings.backends.items():
        written = ("backend_weight", node) in reading.places or f"backend_weight{node}" in reported
        if not (written or backend.always_primary or node in redirected_to):
            text = (
                f"is not set, so node {node} gets no reads while it is a standby. "
                "Set it to 1 to give the node a share, or to 0 if it should have none"
            )
            _warn(reading, "backend_weight", text, node)


def _limits(reading: Reading) -> None:
    settings = reading.settings
    if settings.reserved_connections >= settings.num_init_children:
        _error(reading, "reserved_connections", f"must be below num_init_children ({settings.num_init_children})")
    if settings.process_management_mode != "dynamic":
        return
    if settings.min_spare_children >= settings.max_spare_children:
        _error(reading, "min_spare_children", f"must be below max_spare_children ({settings.max_spare_children})")
    if settings.max_spare_children > settings.num_init_children:
        _error(reading, "max_spare_children", f"must not exceed num_init_children ({settings.num_init_children})")


def _listeners(reading: Reading) -> None:
    settings = reading.settings
    if not settings.listen_addresses and not settings.unix_socket_directories:
        _error(reading, "listen_addresses", "is empty and so is unix_socket_directories: no client could connect")
    if settings.pcp_port == settings.port and set(settings.pcp_socket_dir) & set(settings.unix_socket_directories):
        _error(reading, "pcp_port", f"is the same as port ({settings.port}); each needs its own")


def _logins(reading: Reading) -> None:
    settings = reading.settings
    if settings.client_ssl_mode != "allow" and not settings.ssl:
        _error(reading, "client_ssl_mode", "demands TLS, so ssl must be on")
    if settings.enable_pool_hba and settings.auth_type not in ("server", "hba"):
        _error(reading, "enable_pool_hba", f"is on, but auth_type = {settings.auth_type} reads no rules; use hba")
    remote = [host for host in settings.listen_addresses if not _is_loopback(host)]
    if settings.auth_type in ("any", "trust") and remote and settings.client_ssl_mode != "verify-ca":
        _warn(reading, "auth_type", f'{settings.auth_type} asks for no password, of anyone who can reach "{remote[0]}"')


def _log_folder(reading: Reading) -> None:
    """Found now, since the collector would have nowhere to say it later."""
    if reading.settings.logging_collector:
        folder = reading.settings.log_directory
        existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
        if not (os.path.isdir(existing) and os.access(existing, os.W_OK | os.X_OK)):
            _error(reading, "log_directory", f"{existing} is not a folder that this user can write to")


def log_file_problem(settings: Settings) -> str:
    """Empty if this account can write the file, or there is none."""
    path = settings.log_file
    if path is None or os.access(path, os.W_OK):
        return ""
    if not os.path.lexists(path) and os.access(path.parent, os.W_OK | os.X_OK):
        return ""
    return f"log_file: this user cannot write to {path}. Make its folder, change its owner, or name another."


def _work_dir(reading: Reading) -> None:
    settings = reading.settings
    if is_open_to_all(settings.work_dir):
        problem = f"every user can write to {settings.work_dir}"
        remedy = f"Name a private folder that outlives a reboot, or remove the line to use {default_folder()}"
        if settings.use_watchdog and settings.wd_arbiter == "builtin":
            _error(reading, "work_dir", f"{problem}, so the watchdog cannot keep its vote there. {remedy}")
        else:
            _warn(reading, "work_dir", f"{problem}, so the saved state of the nodes can be lost. {remedy}")


def _authkey(reading: Reading) -> None:
    """etcd and fleet_peers always need the key, which fleet_rules sees to."""
    settings = reading.settings
    if not settings.use_watchdog or settings.wd_arbiter != "builtin" or settings.wd_authkey.strip():
        return
    hosts = [host for member in settings.members.values() for host in (member.host, *member.heartbeat_hosts)]
    hosts += [settings.wd_listen_address, *settings.wd_heartbeat_listen_addresses]
    if remote := [host for host in hosts if host and not _is_loopback(host)]:
        text = (
            f'is empty, and "{remote[0]}" is not a loopback address: anyone who can reach the watchdog could vote. '
            "Make a key with `openssl rand -hex 32`, and set wd_authkey to that same key on every member"
        )
        _error(reading, "wd_authkey", text)


def _is_loopback(host: str) -> bool:
    """No name is looked up: a host's own often leads to loopback there, and to its real address everywhere else."""
    try:
        return ipaddress.ip_address(host.lower().removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host.lower() in ("localhost", "ip6-localhost")


def _watchdog(reading: Reading) -> None:
    settings = reading.settings
    listed = settings.use_watchdog and settings.wd_arbiter != "etcd"  # etcd's members need no list
    if listed and settings.node_id is not None and settings.node_id not in settings.members:
        member = settings.node_id
        _error(reading, "use_watchdog", f"pgpool_node_id makes this member {member}, but wd_port{member} is not set")
    if settings.use_watchdog:
        _members(reading)


def _fencing(reading: Reading) -> None:
    settings = reading.settings
    if not settings.wd_fencing:
        return
    if not settings.use_watchdog or settings.wd_arbiter != "builtin":
        _warn(reading, "wd_fencing", "has no effect without use_watchdog = on and wd_arbiter = builtin")
        return
    if not settings.fence_command.strip():
        _error(reading, "wd_fencing", "needs a fence_command that powers a host off")
    elif is_fenced_pair(settings) and ("wd_fence_timeout", None) not in reading.places:
        text = (
            f"allows the fence {settings.wd_fence_timeout:g} s. If your device takes longer, a cut link can power both "
            "hosts off: time it, and set wd_fence_timeout"
        )
        _warn(reading, "wd_fencing", text)
    removal = ("wd_remove_shutdown_nodes", "wd_lost_node_removal_timeout", "wd_no_show_node_removal_timeout")
    for name in ("enable_consensus_with_half_votes", *removal):
        if getattr(settings, name):
            _error(reading, name, "would let a member take over without a fence; turn it or wd_fencing off")
    for member in settings.members.values():
        if member.witness or nodes_of(settings, member.id):
            continue
        if (node := settings.for_node("wd_backend_node", member.id)) >= 0:
            _error(reading, "wd_backend_node", f"there is no node {node}", member.id)
        else:
            text = (
                f"no backend_hostname shows a node on the host of member {member.id}. If one runs there, set "
                f"wd_backend_node{member.id}, or a failover of that node will power the member off"
            )
            _warn(reading, "wd_fencing", text)


def _members(reading: Reading) -> None:
    settings = reading.settings
    proxies = [member for member in settings.members.values() if not member.witness]
    if settings.members and not proxies:
        _error(reading, "use_watchdog", "every member is a witness, so none could lead or serve")
    try:
        ipaddress.ip_address(settings.delegate_ip or "::")
    except ValueError:
        _error(reading, "delegate_ip", "must be an IPv4 or IPv6 address; its prefix length goes in if_up_cmd")
    if settings.wd_lifecheck_method == "query":
        if not settings.wd_lifecheck_user:
            _error(reading, "wd_lifecheck_method", "query needs wd_lifecheck_user")
        for member in proxies:
            if not member.pgpool_port:
                _error(reading, "wd_port", f"the query life check needs pgpool_port{member.id} too", member.id)

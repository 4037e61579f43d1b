"""The keys of the [pgbouncer] section, up to PgBouncer 1.25: the parameter that each sets, or why it needs none."""

import re
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from greenpool.config.kinds import BadValue, Choice, Context, Integer, Seconds, Text, ValueType
from greenpool.config.param import RESTART, Index
from greenpool.config.pgbouncer import kinds
from greenpool.config.pgbouncer.kinds import Switch
from greenpool.config.settings import Settings
from greenpool.config.table import PARAMS

DEFAULT_AUTH_QUERY = (
    "SELECT rolname, CASE WHEN rolvaliduntil < now() THEN NULL ELSE rolpassword END "
    "FROM pg_authid WHERE rolname=$1 AND rolcanlogin"
)


@dataclass(frozen=True)
class IniKey:
    name: str
    default: str | None  # PgBouncer's
    param: str = ""  # if it is not the key's own name
    kind: ValueType[Any] | None = None  # if it is not the parameter's
    _: KW_ONLY
    unused: str = ""  # why it sets no parameter
    differs: str = ""  # how its meaning differs from PgBouncer's
    verbatim: bool = False  # ; and # are part of the value

    @property
    def params(self) -> tuple[str, ...]:
        return () if self.unused else (self.param or self.name,)

    @property
    def notation(self) -> ValueType[Any]:
        return self.kind or (PARAMS[self.params[0]].kind if self.params else Text())

    def read(self, text: str, context: Context) -> dict[str, Any]:
        """The values of its parameters. Raises BadValue."""
        return dict.fromkeys(self.params, self.notation.parse(text, context))

    def spell(self, settings: Settings) -> str:
        return self.notation.plain(getattr(settings, self.params[0]))


class _ClientSslMode(IniKey):
    @property
    def params(self) -> tuple[str, ...]:
        return "client_ssl_mode", "ssl"

    def read(self, text: str, context: Context) -> dict[str, Any]:
        mode = kinds.ssl_mode({"prefer": "allow", "verify-full": "verify-ca"}).parse(text, context)
        return {"client_ssl_mode": mode.replace("disable", "allow"), "ssl": mode != "disable"}

    def spell(self, settings: Settings) -> str:
        return settings.client_ssl_mode if settings.ssl else "disable"


class _AuthQuery(IniKey):
    """The built-in query does what PgBouncer's does, and is safe from a search_path that a database's owner sets."""

    def read(self, text: str, context: Context) -> dict[str, Any]:
        return {"auth_query": "" if text == DEFAULT_AUTH_QUERY else text}

    def spell(self, settings: Settings) -> str:
        return settings.auth_query or DEFAULT_AUTH_QUERY


_AUTH_TYPES = Choice("any", "trust", "plain", "md5", "scram-sha-256", "cert", "hba", "ldap", "pam")
_BUFFERS = "greenpool sizes its buffers and takes turns among clients by itself"
_CHECKS = "greenpool watches every idle connection, and drops one as soon as the server closes it"
_DNS = "greenpool asks the system's resolver every 2 s, and follows a new address at once"
_TLS13 = "TLS 1.3's ciphers come from the system's openssl.cnf"
_WINDOWS = "it names a service on Windows"
ONE_INSTANCE = "one greenpool uses every CPU through worker_processes, so run one in place of several PgBouncers"

_ROWS = (
    IniKey("admin_users", "", kind=kinds.Words()),
    IniKey("application_name_add_host", "0", kind=Switch()),
    IniKey("auth_dbname", None, "auth_database"),
    IniKey("auth_file", None),
    IniKey("auth_hba_file", ""),
    IniKey("auth_ident_file", None),
    IniKey("auth_ldap_options", None, verbatim=True),
    _AuthQuery("auth_query", DEFAULT_AUTH_QUERY, verbatim=True),
    IniKey("auth_type", "md5", kind=_AUTH_TYPES),
    IniKey("auth_user", None),
    IniKey("autodb_idle_timeout", "3600", kind=Seconds(), unused="a pool is freed once its connections have closed"),
    IniKey("cancel_wait_timeout", "10", kind=Seconds(), unused="a cancel request never waits for a pool"),
    IniKey("client_idle_timeout", "0"),
    IniKey("client_login_timeout", "60", "authentication_timeout", kinds.Scaled("s", 1)),
    IniKey("client_tls13_ciphers", "", unused=_TLS13),
    IniKey("client_tls_ca_file", "", "ssl_ca_cert"),
    IniKey("client_tls_cert_file", "", "ssl_cert"),
    IniKey("client_tls_ciphers", "default", "ssl_ciphers", kinds.Ciphers()),
    IniKey(
        "client_tls_dheparams", "auto", unused="keys are agreed on elliptic curves, unless ssl_dh_params_file is set"
    ),
    IniKey("client_tls_ecdhcurve", "auto", "ssl_ecdh_curve", kinds.Curve()),
    IniKey("client_tls_key_file", "", "ssl_key"),
    IniKey("client_tls_protocols", "secure", "ssl_min_protocol_version", kinds.Protocols()),
    _ClientSslMode("client_tls_sslmode", "disable"),
    IniKey("conffile", None, unused="a reload always reads the file that -f names"),
    IniKey("default_pool_size", "20", kind=Integer()),  # 0 is no limit
    IniKey("disable_pqexec", "0", kind=Switch()),
    IniKey("dns_max_ttl", "15", kind=Seconds(), unused=_DNS),
    IniKey("dns_nxdomain_ttl", "15", kind=Seconds(), unused=_DNS),
    IniKey("dns_zone_check_period", "0", kind=Seconds(), unused=_DNS),
    IniKey("idle_transaction_timeout", "0"),
    IniKey(
        "ignore_startup_parameters",
        "",
        kind=kinds.Spaced(),
        differs="any other start-up parameter is applied, where PgBouncer refuses the client",
    ),
    IniKey("job_name", "pgbouncer", unused=_WINDOWS),
    IniKey("listen_addr", "", "listen_addresses", kinds.Spaced()),
    IniKey("listen_backlog", "128"),
    IniKey("listen_port", "6432", "port", Integer(1, 65535)),
    IniKey("log_connections", "1", kind=Switch()),
    IniKey("log_disconnections", "1", kind=Switch()),
    IniKey("log_pooler_errors", "1", kind=Switch(), unused="what greenpool refuses or ends is always logged"),
    IniKey("log_stats", "1", kind=Switch()),
    IniKey("logfile", "", "log_file"),
    IniKey("max_client_conn", "100"),
    IniKey("max_db_client_connections", "0"),
    IniKey("max_db_connections", "0", "max_database_connections"),
    IniKey(
        "max_packet_size",
        "2147483647",
        kind=Integer(0, 2**32),
        unused="long messages pass in pieces, up to PostgreSQL's own limit of 1 GB",
    ),
    IniKey("max_prepared_statements", "200"),
    IniKey("max_user_client_connections", "0"),
    IniKey("max_user_connections", "0"),
    IniKey("min_pool_size", "0"),
    IniKey("peer_id", "0", kind=Integer(), unused=ONE_INSTANCE),
    IniKey("pidfile", "", "pid_file_name", kinds.PidFile()),
    IniKey("pkt_buf", "4096", kind=Integer(), unused=_BUFFERS),
    IniKey("pool_mode", "session"),
    IniKey("query_timeout", "0"),
    IniKey("query_wait_notify", "5"),
    IniKey("query_wait_timeout", "120", differs="the statement fails, and the client stays connected"),
    IniKey("reserve_pool_size", "0"),
    IniKey("reserve_pool_timeout", "5"),
    IniKey("resolv_conf", "", unused=_DNS),
    IniKey("sbuf_loopcnt", "5", kind=Integer(), unused=_BUFFERS),
    IniKey("scram_iterations", "4096"),
    IniKey("server_check_delay", "30", kind=Seconds(), unused=_CHECKS),
    IniKey("server_check_query", "<empty>", unused=_CHECKS, verbatim=True),
    IniKey("server_connect_timeout", "15", "connect_timeout", kinds.Scaled("s", 1000)),
    IniKey(
        "server_fast_close",
        "0",
        kind=Switch(),
        unused="a session moves to a new connection between transactions, and stays connected",
    ),
    IniKey("server_idle_timeout", "600"),
    IniKey("server_lifetime", "3600"),
    IniKey(
        "server_login_retry",
        "15",
        differs="it applies only when a server refuses for a limit; a server that was down is used as soon as it is up",
    ),
    IniKey(
        "server_reset_query",
        "DISCARD ALL",
        "reset_query_list",
        kinds.OneQuery(),
        differs="whatever the query leaves behind, the next client meets nothing of the last one's session",
        verbatim=True,
    ),
    IniKey(
        "server_reset_query_always",
        "0",
        kind=Switch(),
        unused="a session's state follows its own client, and never reaches another",
    ),
    IniKey("server_round_robin", "0", kind=Switch(), unused="a client gets the idle connection that suits it best"),
    IniKey("server_tls13_ciphers", "", unused=_TLS13),
    IniKey("server_tls_ca_file", "", "backend_ssl_ca_cert"),
    IniKey("server_tls_cert_file", "", "backend_ssl_cert"),
    IniKey("server_tls_ciphers", "default", "backend_ssl_ciphers", kinds.Ciphers()),
    IniKey("server_tls_key_file", "", "backend_ssl_key"),
    IniKey("server_tls_protocols", "secure", "backend_ssl_min_protocol_version", kinds.Protocols()),
    IniKey("server_tls_sslmode", "prefer", "backend_ssl_mode", kinds.ssl_mode({"allow": "prefer"})),
    IniKey("service_name", None, unused=_WINDOWS),
    IniKey("so_reuseport", "0", kind=Switch(), unused=ONE_INSTANCE),
    IniKey("stats_period", "60"),
    IniKey("stats_users", "", kind=kinds.Words()),
    IniKey("suspend_timeout", "10", kind=Seconds(), unused="`greenpool restart --online` suspends no client"),
    IniKey("syslog", "0", "log_destination", kinds.Switched(("stderr",), ("stderr", "syslog"))),
    IniKey("syslog_facility", "daemon"),
    IniKey("syslog_ident", "pgbouncer"),
    IniKey("tcp_defer_accept", "1", kind=Switch(), unused="a silent connection takes no client's place"),
    IniKey("tcp_keepalive", "1", kind=Switch()),
    IniKey("tcp_keepcnt", "0"),
    IniKey("tcp_keepidle", "0"),
    IniKey("tcp_keepintvl", "0"),
    IniKey("tcp_socket_buffer", "0", kind=Integer(), unused="the kernel sizes each socket's buffers by its traffic"),
    IniKey("tcp_user_timeout", "0", kind=kinds.Scaled("ms", 0.001, whole=False)),
    IniKey("track_extra_parameters", "IntervalStyle", kind=kinds.Spaced()),
    IniKey("transaction_timeout", "0"),
    IniKey("unix_socket_dir", "/tmp", "unix_socket_directories", kinds.SocketFolder()),
    IniKey("unix_socket_group", ""),
    IniKey("unix_socket_mode", "0777", "unix_socket_permissions"),
    IniKey("user", None, "run_as_user"),
    IniKey("verbose", "0", "log_min_messages", kinds.Verbosity()),
)
INI_KEYS = {key.name: key for key in _ROWS}

_SPELLINGS = {param: key.name for key in _ROWS for param in key.params}
_PARAMETER = re.compile(r"(?<![\w/.-])[a-z]+_\w+\b(?![/-]|\.\w)")  # not `port` or `ssl`, which are also plain words


def ini_name(parameter: str, settings: Settings) -> str:
    """As the configuration file names it."""
    return parameter if settings.ini is None else _SPELLINGS.get(parameter, parameter)


def in_ini_terms(message: str, settings: Settings) -> str:
    """A message with the parameters named as the configuration file names them."""
    return _PARAMETER.sub(lambda found: ini_name(found[0], settings), message)


def shown_value(key: IniKey, settings: Settings) -> str | None:
    """A value in force, in PgBouncer's notation. Where that has several spellings, it is the file's."""
    written = (settings.ini or {}).get(key.name, key.default)
    if key.unused:
        return written
    if PARAMS[key.params[0]].secret:
        return "*****" if getattr(settings, key.params[0]) else None
    has_spellings = type(key.kind) in (kinds.Words, kinds.Spaced) or ("_tls_" in key.name and "_file" not in key.name)
    if has_spellings and written is not None:
        meant = key.read(written, Context())
        if all(getattr(settings, name) == value for name, value in meant.items()):
            return written
    if key.name == "unix_socket_mode":
        return str(settings.unix_socket_permissions)  # PgBouncer prints it in decimal
    text = key.spell(settings).lower() if key.name == "syslog_facility" else key.spell(settings)
    return text or (None if key.default is None else "")


def shown_keys(settings: Settings, file: Path) -> list[tuple[str, str | None, str | None, bool]]:
    """The rows of SHOW CONFIG: the key, its value, its default, and whether SET can change it."""
    return [
        (
            key.name,
            str(file) if key.name == "conffile" else shown_value(key, settings),
            key.default,
            _is_changeable(key),
        )
        for key in _ROWS
        if key.name != "service_name"
    ]


def _is_changeable(key: IniKey) -> bool:
    return bool(key.params) and all(PARAMS[name].change is not RESTART for name in key.params)


def changes_for(settings: Settings, name: str, text: str) -> dict[str, Any]:
    """What the console's `SET name = text` makes of the parameters. Raises BadValue."""
    name, context = name.lower(), Context(Path())
    if name not in INI_KEYS and (name not in PARAMS or PARAMS[name].index is Index.REQUIRED):
        raise BadValue("there is no such setting")
    key = INI_KEYS.get(name) or IniKey(name, None, unused=PARAMS[name].refused or PARAMS[name].inert)
    if key.unused:
        raise BadValue(f"it would have no effect: {key.unused}")
    if not _is_changeable(key):
        raise BadValue("it cannot change without a restart")
    return key.read(text, context)

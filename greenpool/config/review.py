"""What becomes of each line of a pgpool.conf, for someone who brings one from Pgpool-II."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from greenpool.config.errors import Finding, Level, Place, excerpt
from greenpool.config.reader import Reading, Understood
from greenpool.config.settings import Key, Settings
from greenpool.config.table import PARAMS

_VALUE_CHARS = 200


class Verdict(Enum):
    """From the best to the worst."""

    SAME = "ok"
    REPLACED = "replaced"
    DIFFERS = "differs"
    WARNING = "warning"
    NO_EFFECT = "no effect"
    ERROR = "error"


_VERDICTS = {Level.ERROR: Verdict.ERROR, Level.WARNING: Verdict.WARNING, Level.NO_EFFECT: Verdict.NO_EFFECT}


@dataclass(frozen=True, slots=True)
class LineReview:
    place: Place
    verdict: Verdict
    subject: str  # the settings as they were understood
    remarks: tuple[str, ...]


def review_lines(reading: Reading) -> list[LineReview]:
    names: defaultdict[Place, list[str]] = defaultdict(list)
    keys: defaultdict[Place, list[Key]] = defaultdict(list)
    findings: defaultdict[Place, list[Finding]] = defaultdict(list)
    for entry in reading.written:
        names[entry.place].append(entry.name)
    for key, place in reading.places.items():
        keys[place].append(key)
    for finding in reading.findings:
        findings[finding.place].append(finding)
    files = list(dict.fromkeys([reading.path, *(place.file for place in (*names, *findings))]))
    places = sorted({*names, *findings}, key=lambda place: (files.index(place.file), place.line))
    return [
        _review_ini(place, reading.understood[place], findings[place])
        if place in reading.understood
        else _review(reading.settings, place, names[place], keys[place], findings[place])
        for place in places
    ]


def _review_ini(place: Place, line: Understood, found: list[Finding]) -> LineReview:
    verdicts = [Verdict.DIFFERS if line.differs else Verdict.SAME, *(_VERDICTS[finding.level] for finding in found)]
    remarks = tuple(filter(None, (*(finding.text for finding in found), line.differs)))
    subject = f"{excerpt(line.name, _VALUE_CHARS)[1:-1]} = {excerpt(line.value, 4 * _VALUE_CHARS)[1:-1]}"
    return LineReview(place, max(verdicts, key=list(Verdict).index), subject.rstrip(), remarks)


def _review(settings: Settings, place: Place, names: list[str], keys: list[Key], found: list[Finding]) -> LineReview:
    verdicts = [Verdict.SAME, *(_VERDICTS[finding.level] for finding in found)]
    understood = dict(_understood(settings, key) for key in keys)
    about = list(understood or names) or [finding.name for finding in found[:1]]
    remarks = [finding.text if [finding.name] == about else f"{finding.name} {finding.text}" for finding in found]
    for name, _ in keys:
        if PARAMS[name].differs and not PARAMS[name].inert:
            verdicts.append(Verdict.DIFFERS)
            remarks.append(PARAMS[name].differs)
    if not keys and not found:
        verdicts.append(Verdict.REPLACED)
        remarks.append("a later line sets it again")
    subject = ", ".join(f"{name} = {understood[name]}" if understood else name for name in about)
    return LineReview(place, max(verdicts, key=list(Verdict).index), subject, tuple(map(str.strip, remarks)))


def _understood(settings: Settings, key: Key) -> tuple[str, str]:
    name, index = key
    param = PARAMS[name]
    value = getattr(settings, name) if index is None else settings.for_node(name, index)
    text = "*****" if name == "ssl_passphrase_command" else param.kind.show(value)
    bare = text.replace(".", "").replace("_", "").isalnum() and text.isascii()
    return f"{name}{'' if index is None else index}", text if bare else f"'{excerpt(text, _VALUE_CHARS)[1:-1]}'"


def advice(reading: Reading) -> Iterator[str]:
    """What would help, judged from what the file sets and what it leaves to the defaults."""
    settings, chosen = reading.settings, {name for name, _ in reading.places}
    if settings.ini is not None:
        yield from _ini_advice(reading)
        return
    if "pool_mode" not in chosen:
        yield (
            f"pool_mode = transaction lets {settings.max_client_conn} clients share {settings.default_pool_size} "
            f"server connections for each user and database. Now client {settings.num_init_children + 1} has to wait."
        )
    if reading.path.parent.name == "pgpool2":
        yield from _debian_advice(chosen)
    if len(settings.backends) > 1:
        yield from _cluster_advice(settings, chosen)
    if not settings.ssl and not set(settings.listen_addresses) <= {"localhost", "127.0.0.1", "::1"}:
        yield "ssl = on, with ssl_cert and ssl_key, encrypts what clients now send over the network in the clear."
    if settings.enable_pool_hba and not settings.auth_user:
        yield "auth_user looks clients' passwords up in the database, so that pool_passwd need not list them."


def _ini_advice(reading: Reading) -> Iterator[str]:
    settings = reading.settings
    if not reading.databases:
        yield "A line in [databases], such as * = host=127.0.0.1, gives clients a database to connect to."
    if not (settings.auth_file or settings.auth_user) and settings.auth_type not in ("any", "ldap", "pam"):
        yield "auth_file or auth_user says who the users are."
    if settings.pool_mode == "session":
        yield "pool_mode = transaction shares connections, and here keeps each session's settings and statements."
    if any(len(entry.hosts) > 1 and entry.target_session_attrs == "any" for entry in reading.databases.values()):
        yield "target_session_attrs=primary, in an entry with several hosts, finds the primary and follows a promotion."


def _cluster_advice(settings: Settings, chosen: set[str]) -> Iterator[str]:
    balanced = settings.load_balance_mode and settings.backend_clustering_mode == "streaming_replication"
    if balanced and not any(backend.weight for backend in settings.backends.values()):
        yield "backend_weightN = 1 gives node N a share of the reads. Every weight is 0 now, so none is balanced."
    if not all(settings.for_node("health_check_period", node) for node in settings.backends):
        yield "health_check_period = 5 finds a failed node before a client does."
    if settings.backend_clustering_mode == "streaming_replication" and "failover_method" not in chosen:
        now = "without failover_command or ssh" if settings.failover_command else "when the primary fails"
        yield f"failover_method = builtin promotes the best standby {now}; follow leaves that to another manager."
    if settings.write_function_list and not settings.read_only_function_list:
        yield "With write_function_list empty, every volatile function is found in the catalog and kept on the primary."


def _debian_advice(chosen: set[str]) -> Iterator[str]:
    """Debian builds Pgpool-II with other default paths, and its users' clients rely on them."""
    for name in ("unix_socket_directories", "pcp_socket_dir"):
        if name not in chosen:
            yield f"{name} = '/var/run/postgresql' puts the socket where Debian's Pgpool-II does; the default is /tmp."
    if "work_dir" not in chosen:
        yield "work_dir = '/var/log/postgresql' carries over the node states that Debian's Pgpool-II saved there."

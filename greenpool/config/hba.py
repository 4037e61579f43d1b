"""pool_hba.conf. One bad line refuses the whole file, since skipping it could let in whom it kept out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

from greenpool.config import hba_options
from greenpool.config.errors import ConfigError
from greenpool.config.hba_options import Ldap, Pam
from greenpool.config.hba_tokens import BadLine, Token, expand_files, logical_lines, shown, split_fields
from greenpool.config.names import Names, read_names
from greenpool.config.passwords import is_utf8
from greenpool.config.settings import Settings
from greenpool.config.textfile import read_lines

KINDS = ("local", "host", "hostssl", "hostnossl", "hostgssenc", "hostnogssenc")
METHODS = ("trust", "reject", "password", "md5", "scram-sha-256", "cert", "peer", "pam", "ldap")
_LIBRARIES = {"ldap": "ldap3", "pam": "pamela"}
_DATABASE_KEYWORDS = ("all", "sameuser", "samerole", "samegroup", "replication")
_ADDRESS_KEYWORDS = ("all", "samehost", "samenet")
_HOST_NAME = re.compile(r"\.?(?:[\w-]+\.)*[\w-]*[a-z][\w-]*\.?", re.ASCII)
_MAX_HOST_NAME = 255


@dataclass(frozen=True, slots=True)
class Network:
    version: int
    address: int
    mask: int

    def __contains__(self, ip: IPv4Address | IPv6Address) -> bool:
        return ip.version == self.version and not (int(ip) ^ self.address) & self.mask


@dataclass(frozen=True, slots=True)
class HostName:
    name: str  # lower case; with a leading dot, a suffix


@dataclass(frozen=True, slots=True)
class HbaRule:
    line: int
    kind: str
    databases: Names
    users: Names
    address: Network | HostName | str  # or one of all, samehost, samenet
    method: str
    client_certificate: str = ""
    ldap: Ldap | None = None
    pam: Pam | None = None
    map: str = ""  # the user name map that the system's or the certificate's name goes through
    client_name: str = "CN"  # which name of a certificate counts: CN or DN

    @property
    def needs_membership(self) -> bool:
        """Whether matching takes knowledge that only the database has."""
        return bool(self.users.groups or self.databases.keywords & {"samerole", "samegroup"})


def read_hba(path: Path) -> tuple[HbaRule, ...]:
    rules, problems = [], []
    for number, line in logical_lines(read_lines(path)):
        try:
            if rule := read_rule(number, line, path.parent):
                rules.append(rule)
        except BadLine as problem:
            problems.append(f"{path}:{number}: {problem}")
    if not rules and not problems:
        problems.append(f"{path} has no rules, so no client could log in; add one")
    if problems:
        raise ConfigError("\n".join(problems))
    return tuple(rules)


def review_rules(rules: tuple[HbaRule, ...], settings: Settings, path: Path) -> list[str]:
    """Warnings about rules that cannot do their job under these settings. Raises ConfigError if that lets anyone in."""
    warnings = []
    for rule in rules:
        where = f"{path}:{rule.line}" if rule.line else "auth_type"
        if rule.needs_membership and not settings.auth_user:
            text = f"{where}: +role and samerole match nobody unless auth_user is set to look roles up"
            if rule.method == "reject":
                raise ConfigError(text)
            warnings.append(text)
        if not all(map(is_utf8, (*rule.databases.names, *rule.users.names, *rule.users.groups))):
            warnings.append(f"{where}: a name is not UTF-8, so it fits only clients that send those bytes")
        if rule.kind == "hostssl" and not settings.ssl:
            warnings.append(f"{where}: hostssl matches nobody while ssl is off")
        elif rule.client_certificate and not (settings.ssl_ca_cert or settings.ssl_ca_cert_dir):
            warnings.append(f"{where}: no client certificate can pass unless ssl_ca_cert is set")
    return warnings


def read_rule(number: int, line: str, folder: Path) -> HbaRule | None:
    """None for a line that holds no rule. Raises BadLine."""
    if not (found := split_fields(line)):
        return None
    fields = iter(found)
    kind = _choice(fields, "connection type", KINDS, {})
    databases = read_names(expand_files(_field(fields, "database"), folder), _DATABASE_KEYWORDS, groups=False)
    users = read_names(expand_files(_field(fields, "user"), folder), ("all",), groups=True)
    address = "all" if kind == "local" else _address(fields)
    method = _choice(fields, "method", METHODS, {"ident": "peer"} if kind == "local" else {})
    if method == "peer" and kind != "local":
        raise BadLine("method peer works only on a local line, since only a Unix socket shows who has connected")
    options = hba_options.read_options([token.text for field in fields for token in field], method)
    certificate = hba_options.client_certificate(options, method, kind)
    ldap = hba_options.ldap_options(options) if method == "ldap" else None
    pam = hba_options.pam_options(options) if method == "pam" else None
    if (library := _LIBRARIES.get(method)) and find_spec(library) is None:
        raise BadLine(
            f"method {method} needs {library}: pip install 'greenpool[{method}]', or apt install python3-{library}"
        )
    naming = options.get("map", ""), hba_options.client_name(options, kind)
    return HbaRule(number, kind, databases, users, address, method, certificate, ldap, pam, *naming)


def _field(fields: Iterator[list[Token]], what: str) -> list[Token]:
    field = next(fields, None)
    if field is None:
        raise BadLine(f"the line ends before the {what}")
    return field


def _single(fields: Iterator[list[Token]], what: str) -> Token:
    field = _field(fields, what)
    if len(field) > 1:
        raise BadLine(f"a line takes one {what}, not a list; fields are parted by blanks")
    return field[0]


def _choice(fields: Iterator[list[Token]], what: str, allowed: tuple[str, ...], synonyms: dict[str, str]) -> str:
    text = _single(fields, what).text
    text = synonyms.get(text.lower(), text)
    if text.lower() not in allowed:
        raise BadLine(f"{shown(text)} is not a supported {what}; use one of {', '.join(allowed)}")
    return text.lower()


def _address(fields: Iterator[list[Token]]) -> Network | HostName | str:
    token = _single(fields, "address")
    text = token.text.lower()
    if text in _ADDRESS_KEYWORDS and not token.quoted:
        return text
    if text in METHODS and not token.quoted:
        raise BadLine(f"the address is missing before {text}")
    host, slash, bits = text.partition("/")
    ip = _ip(host)
    if ip is None:
        if len(text) > _MAX_HOST_NAME or not _HOST_NAME.fullmatch(text):
            raise BadLine(f"{shown(token.text)} is not a network such as 10.0.0.0/8, nor a host name")
        return HostName(text)
    width = ip.max_prefixlen
    if not slash:
        mask = _ip(_single(fields, "netmask").text)
        if mask is None or mask.version != ip.version:
            raise BadLine(f"{host} needs a prefix length (/{width} for one host) or an IPv{ip.version} netmask")
        return Network(ip.version, int(ip), int(mask))
    if not re.fullmatch(r"[0-9]{1,3}", bits) or int(bits) > width:
        raise BadLine(f"the prefix length in {shown(text)} must be from 0 to {width}")
    return Network(ip.version, int(ip), (1 << width) - (1 << (width - int(bits))))


def _ip(text: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(text)
    except ValueError:
        return None

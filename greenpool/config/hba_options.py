"""The name=value options at the end of a pool_hba.conf line."""

from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from greenpool.config.hba_tokens import BadLine

_SEARCH_OPTIONS = ("ldapbasedn", "ldapbinddn", "ldapbindpasswd", "ldapsearchattribute", "ldapsearchfilter")
_LDAP_OPTIONS = ("ldapurl", "ldaptls", "ldapscheme", "ldapserver", "ldapport", "ldapprefix", "ldapsuffix")
_BY_METHOD = {
    "cert": ("map",),
    "peer": ("map",),
    "pam": ("pamservice", "pam_use_hostname"),
    "ldap": (*_LDAP_OPTIONS, *_SEARCH_OPTIONS, "backend_use_passwd"),
}


@dataclass(frozen=True, slots=True)
class Pam:
    service: str
    use_hostname: bool


@dataclass(frozen=True, slots=True)
class Ldap:
    servers: tuple[tuple[str, int], ...]  # tried in order
    tls: str  # "", "ldaps" or "starttls"
    prefix: str  # simple bind, if there is no base_dn
    suffix: str
    base_dn: str | None  # search, then bind
    scope: str
    search_filter: str  # with $username in it
    bind_dn: str
    bind_password: str = field(repr=False)
    forward_password: bool = False  # backend_use_passwd


def read_options(words: list[str], method: str) -> dict[str, str]:
    """Messages quote no value and no stray word, since either may be part of a password."""
    allowed = ("clientcert", "clientname", *_BY_METHOD.get(method, ()))
    options = {}
    for position, word in enumerate(words, 1):
        name, equals, value = word.partition("=")
        if not equals:
            raise BadLine(
                f"word {position} after the method is not name=value; "
                "put a value with blanks or commas in double quotes, and # before a comment"
            )
        if name.lower() not in allowed:
            raise BadLine(f'method {method} has no option "{name}"; it takes {", ".join(allowed)}')
        options[name.lower()] = value
    return options


def client_certificate(options: dict[str, str], method: str, kind: str) -> str:
    """What the client's certificate must pass: "" (none is needed), "verify-ca" or "verify-full"."""
    wanted = options.get("clientcert", "verify-full" if method == "cert" else None)
    if wanted is None:
        return ""
    if kind != "hostssl":
        raise BadLine("client certificates can be checked only on a hostssl line")
    allowed = ("verify-full",) if method == "cert" else ("verify-ca", "verify-full")
    if wanted not in allowed:
        raise BadLine(f"clientcert must be {' or '.join(allowed)}")
    return wanted


def client_name(options: dict[str, str], kind: str) -> str:
    if "clientname" in options and kind != "hostssl":
        raise BadLine("clientname can be set only on a hostssl line")
    if (part := options.get("clientname", "CN").upper()) not in ("CN", "DN"):
        raise BadLine("clientname must be CN or DN")
    return part


def pam_options(options: dict[str, str]) -> Pam:
    return Pam(options.get("pamservice") or "pgpool", _flag(options, "pam_use_hostname"))


def ldap_options(options: dict[str, str]) -> Ldap:
    if "ldapurl" in options:
        options = _from_url(options["ldapurl"]) | options
    scheme = options.get("ldapscheme", "ldap")
    if scheme not in ("ldap", "ldaps"):
        raise BadLine("the LDAP scheme must be ldap or ldaps")
    if scheme == "ldaps" and _flag(options, "ldaptls"):
        raise BadLine("ldaptls=1 starts TLS on a plain connection, so it cannot go with ldaps")
    _check_ldap_mode(options)
    port = _port(options.get("ldapport", "636" if scheme == "ldaps" else "389"))
    servers = tuple(_server(name, port) for name in options.get("ldapserver", "").split())
    if not servers:
        raise BadLine("method ldap needs ldapserver or ldapurl")
    return Ldap(
        servers=servers,
        tls="ldaps" if scheme == "ldaps" else "starttls" if _flag(options, "ldaptls") else "",
        prefix=options.get("ldapprefix", ""),
        suffix=options.get("ldapsuffix", ""),
        base_dn=options.get("ldapbasedn"),
        scope=options.get("scope", "sub"),
        search_filter=options.get("ldapsearchfilter") or f"({options.get('ldapsearchattribute') or 'uid'}=$username)",
        bind_dn=options.get("ldapbinddn", ""),
        bind_password=options.get("ldapbindpasswd", ""),
        forward_password=_flag(options, "backend_use_passwd"),
    )


def _check_ldap_mode(options: dict[str, str]) -> None:
    if "ldapprefix" in options or "ldapsuffix" in options:
        if any(name in options for name in _SEARCH_OPTIONS):
            raise BadLine(f"ldapprefix and ldapsuffix cannot go with {', '.join(_SEARCH_OPTIONS)}")
    elif "ldapbasedn" not in options:
        raise BadLine("method ldap needs ldapbasedn, ldapprefix or ldapsuffix")
    if "ldapsearchattribute" in options and "ldapsearchfilter" in options:
        raise BadLine("ldapsearchattribute cannot go with ldapsearchfilter")


def _from_url(url: str) -> dict[str, str]:
    """scheme://host:port/basedn?attribute?scope?filter"""
    try:
        parts = urlsplit(url, allow_fragments=False)
        port = parts.port
    except ValueError:
        raise BadLine("ldapurl is not a valid URL") from None
    attributes, scope, search_filter, *_ = map(unquote, [*parts.query.split("?"), "", ""])
    if scope.lower() not in ("", "base", "one", "sub"):
        raise BadLine("the scope in ldapurl must be base, one or sub")
    found = {
        "ldapserver": parts.hostname,
        "ldapport": port and str(port),
        "ldapbasedn": unquote(parts.path[1:]),
        "ldapsearchattribute": attributes.partition(",")[0],
        "ldapsearchfilter": search_filter,
    }
    given = {name: value for name, value in found.items() if value}
    return {"ldapscheme": parts.scheme, "scope": scope.lower() or "base", **given}


def _server(name: str, default_port: int) -> tuple[str, int]:
    host, colon, port = name.rpartition(":")
    if colon and (":" not in host or host.endswith("]")):
        return host.strip("[]"), _port(port)
    return name.strip("[]"), default_port


def _port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 5 and 0 < int(text) < 65536):
        raise BadLine("an LDAP port must be a number from 1 to 65535")
    return int(text)


def _flag(options: dict[str, str], name: str) -> bool:
    """Anything but 0 and 1 is refused: ldaptls=on taken for "off" would send passwords in the clear."""
    value = options.get(name, "0")
    if value not in ("0", "1"):
        raise BadLine(f"{name} must be 0 or 1")
    return value == "1"

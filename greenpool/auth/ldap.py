"""The ldap method. ldap3 is pure Python, so under gevent a slow directory holds up only its own logins."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import ldap3
from ldap3.core.exceptions import LDAPCommunicationError, LDAPException
from ldap3.utils.dn import escape_rdn

from greenpool.auth.challenge import Denied
from greenpool.auth.rules import Applicant
from greenpool.config import ConfigError
from greenpool.config.hba import HbaRule
from greenpool.config.hba_options import Ldap
from greenpool.config.textfile import read_lines
from greenpool.wire.codec import encode

_CONNECT_SECONDS = 5  # then the next server gets its turn
_ANSWER_SECONDS = 30
_SCOPES: dict[str, Any] = {"base": ldap3.BASE, "one": ldap3.LEVEL, "sub": ldap3.SUBTREE}
_FILTER_CHARACTERS = frozenset("*()\\/")
_LDAP_CONF = ("/etc/ldap/ldap.conf", "/etc/openldap/ldap.conf")


class Directory:
    def judge(self, rule: HbaRule, applicant: Applicant, password: bytes) -> None:
        options, user = rule.ldap, applicant.user
        assert options
        if not user.isprintable():
            raise Denied("the user name is not valid text")
        with self._connect(options) as connection:
            name = _bind_name(options, user) if options.base_dn is None else _search(connection, options, user)
            _bind(connection, name, password)

    @contextmanager
    def _connect(self, options: Ldap) -> Iterator[ldap3.Connection]:
        """The first server that can be reached."""
        failures = []
        for host, port in options.servers:
            connection, reached = None, False
            try:
                connection = self._connection(options, host, port)
                connection.open()
                if options.tls == "starttls" and not connection.start_tls(read_server_info=False):
                    raise LDAPCommunicationError("it refused StartTLS")
                reached = True
                yield connection
                return
            except (LDAPException, OSError, ValueError) as error:
                failures.append(f"LDAP server {host}:{port}: {error}")
                if reached:
                    break
            finally:
                _hang_up(connection)
        raise Denied("; ".join(failures))

    def _connection(self, options: Ldap, host: str, port: int) -> ldap3.Connection:
        tls = _Tls(self._context, host) if options.tls else None
        name = f"[{host}]" if ":" in host else host
        server = ldap3.Server(
            name, port, options.tls == "ldaps", get_info=ldap3.NONE, tls=tls, connect_timeout=_CONNECT_SECONDS
        )
        # A referral would take the password to a server that the rule does not name.
        return ldap3.Connection(server, auto_referrals=False, check_names=False, receive_timeout=_ANSWER_SECONDS)

    @cached_property
    def _context(self) -> ssl.SSLContext:
        """Trusts whom OpenLDAP's library would, since that is what Pgpool and PostgreSQL use."""
        given = _openldap_options()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if given.get("TLS_REQCERT", "").lower() in ("never", "allow"):
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif "TLS_CACERT" in given or "TLS_CACERTDIR" in given:
            context.load_verify_locations(given.get("TLS_CACERT"), given.get("TLS_CACERTDIR"))
        else:
            context.load_default_certs()
        if "TLS_CERT" in given:
            context.load_cert_chain(given["TLS_CERT"], given.get("TLS_KEY"), lambda: b"")
        return context


class _Tls(ldap3.Tls):
    """ldap3's own class checks no certificate by default, and builds a new context for each connection."""

    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        super().__init__()
        self._context, self._host = context, host

    def wrap_socket(self, connection: Any, do_handshake: bool = False) -> None:
        connection.socket = self._context.wrap_socket(connection.socket, server_hostname=self._host)


def _openldap_options() -> dict[str, str]:
    options = {}
    for path in filter(None, (*_LDAP_CONF, os.environ.get("LDAPCONF"))):
        with suppress(ConfigError):
            for words in (line.split(None, 1) for line in read_lines(Path(path))):
                if len(words) == 2:
                    options[words[0].upper()] = words[1].strip()
    return options | {name[4:]: value for name, value in os.environ.items() if name.startswith("LDAPTLS_")}


def _bind_name(options: Ldap, user: str) -> str:
    """Inside a distinguished name the user's text must stay one value. DOMAIN\\user and user@domain are not such."""
    return options.prefix + (escape_rdn(user) if options.prefix.endswith("=") else user) + options.suffix


def _search(connection: ldap3.Connection, options: Ldap, user: str) -> str:
    if not _FILTER_CHARACTERS.isdisjoint(user):
        raise Denied("the user name has a character that means something in an LDAP filter")
    if options.bind_dn and options.bind_password:
        _bind(connection, options.bind_dn, encode(options.bind_password))
    wanted = options.search_filter.replace("$username", user)
    wanted = wanted if wanted.startswith("(") else f"({wanted})"
    connection.search(options.base_dn or "", wanted, _SCOPES[options.scope], size_limit=2)
    found = [entry["dn"] for entry in connection.response or () if entry["type"] == "searchResEntry"]
    if len(found) != 1 or connection.result["result"]:
        count = "more than one entry" if found[1:] else "no entry"
        raise Denied(f"the LDAP search for {wanted} found {count} ({connection.result['description']})")
    return str(found[0])


def _bind(connection: ldap3.Connection, name: str, password: bytes) -> None:
    connection.authentication, connection.user, connection.password = ldap3.SIMPLE, name, password
    if not connection.bind(read_server_info=False):
        raise Denied(f'the LDAP bind as "{name}" failed: {connection.result["description"]}')


def _hang_up(connection: ldap3.Connection | None) -> None:
    """Without an Unbind: nothing here may wait, as the login's time may have run out."""
    if connection is not None and connection.socket is not None:
        connection.socket.close()

"""Patroni's GET /cluster, and the roster that follows from it."""

import http.client
import json
import ssl
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import gevent

from greenpool.config import Backend, Settings
from greenpool.config.roster import Roster, RosterEntry
from greenpool.config.settings import MAX_NODES
from greenpool.config.table.fleet import join_place, split_place
from greenpool.errors import UserError
from greenpool.net.tls import client_context

TIMEOUT = 2.0
_MAX_BYTES = 1 << 20
_WRITABLE = ("leader", "master")  # the leader of a standby cluster is a "standby_leader"


@dataclass(frozen=True, slots=True)
class ListedMember:
    name: str
    host: str
    port: int
    balanced: bool
    api_url: str


@dataclass(frozen=True, slots=True)
class PatroniReport:
    members: tuple[ListedMember, ...]
    leader: str = ""
    timeline: int = 0  # the leader's
    paused: bool = False

    @property
    def is_complete(self) -> bool:
        """Whether a member that is not listed has gone.

        In a pause Patroni may be stopped while PostgreSQL runs on, and with no leader its store may just have emptied.
        """
        return bool(self.leader) and not self.paused


def read_report(body: bytes) -> PatroniReport:
    """Raises ValueError."""
    try:
        data = json.loads(body)
        leader: dict[str, Any] = next((member for member in data["members"] if member["role"] in _WRITABLE), {})
        # A member has no address until its PostgreSQL has been set up.
        members = tuple(_listed(member, member is leader) for member in data["members"] if member.get("host"))
        return PatroniReport(
            members, str(leader.get("name", "")), int(leader.get("timeline") or 0), bool(data.get("pause"))
        )
    except (KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(repr(error)) from None


def _listed(member: dict[str, Any], leads: bool) -> ListedMember:
    host, port = member["host"], int(member.get("port", 5432))
    if not (isinstance(host, str) and host.isprintable() and 0 < port < 1 << 16):
        raise ValueError("a member has no valid address")
    shunned = bool((member.get("tags") or {}).get("noloadbalance")) and not leads  # the tag is about replicas
    return ListedMember(str(member["name"]), host, port, not shunned, _base_url(member.get("api_url")))


def _base_url(url: object) -> str:
    scheme, _, rest = str(url).partition("://")
    try:
        place = join_place(*split_place(rest.partition("/")[0], 8008))
    except ValueError:
        return ""
    return f"{scheme}://{place}" if scheme in ("http", "https") else ""


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not any(url.startswith("https:") for url in settings.patroni_urls):
        return None
    try:
        return client_context(settings.patroni_ca_cert, settings.patroni_cert, settings.patroni_key)
    except OSError as error:
        raise UserError(f"patroni_ca_cert, patroni_cert or patroni_key cannot be used: {error}") from None


def fetch(url: str, tls: ssl.SSLContext | None) -> PatroniReport:
    """Raises UserError."""
    host, port = split_place(url, 0)
    secure = url.startswith("https:")
    if secure and tls is None:  # a member's own address may use TLS though none of patroni_urls does
        tls = client_context()
    try:
        client = (
            http.client.HTTPSConnection(host, port, context=tls) if secure else http.client.HTTPConnection(host, port)
        )
        with closing(client), gevent.Timeout(TIMEOUT, TimeoutError(f"no answer within {TIMEOUT:g} s")):
            client.request("GET", "/cluster")
            with client.getresponse() as response:
                if response.status != 200:
                    raise UserError(f"Patroni at {url} answers with the status {response.status}")
                return read_report(response.read(_MAX_BYTES))
    except OSError as error:
        raise UserError(f"Patroni at {url} does not answer: {error.strerror or error}") from None
    except (ValueError, http.client.HTTPException):
        raise UserError(f"{url}/cluster is not Patroni's list of members") from None


def revise(roster: Roster, report: PatroniReport, declared: Mapping[int, Backend], keep: int | None) -> Roster:
    """A member keeps its number. A new one takes that of the declared node that it is, or else an unused one."""
    entries = {entry.name: entry for entry in roster}
    for member in report.members:
        used = {entry.id for entry in entries.values()}
        number = entries[member.name].id if member.name in entries else _number(member, declared, used)
        if number is not None:
            entries[member.name] = RosterEntry(
                number, member.name, member.host, member.port, member.balanced, member.api_url
            )
    listed = {member.name for member in report.members}
    places = {(member.host, member.port) for member in report.members}

    def stays(entry: RosterEntry) -> bool:
        if entry.name in listed:
            return True
        return (entry.host, entry.port) not in places and (entry.id == keep or not report.is_complete)

    return tuple(sorted(filter(stays, entries.values()), key=lambda entry: entry.id))


def _number(member: ListedMember, declared: Mapping[int, Backend], used: set[int]) -> int | None:
    same = (
        node.id
        for node in declared.values()
        if node.application_name == member.name or (node.host, node.port) == (member.host, member.port)
    )
    return next(
        (number for number in (*same, *(n for n in range(MAX_NODES) if n not in declared)) if number not in used), None
    )

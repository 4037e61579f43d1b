"""Finds the pool_hba.conf rule that a login falls under."""

import _socket  # not patched by gevent, which would queue these look-ups with those for the servers
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from ipaddress import IPv4Address, IPv6Address

from greenpool.auth.patterns import search
from greenpool.auth.threads import Lane
from greenpool.config.hba import HbaRule, HostName, Network
from greenpool.config.names import Names
from greenpool.net.interfaces import local_networks
from greenpool.net.peer import Peer
from greenpool.wire.startup import Startup

_lookups = Lane(8)


class Applicant:
    """A login as the rules see it. What is costly to learn is learned only if a rule asks."""

    def __init__(self, startup: Startup, peer: Peer, tls: bool, roles: Callable[[], Collection[str]]) -> None:
        self.user = startup.user
        self.database = startup.database
        self.physical_replication = startup.replication == "true"
        self.peer = peer
        self.tls = tls
        self._roles = roles

    @cached_property
    def ip(self) -> IPv4Address | IPv6Address:
        return self.peer.ip

    @cached_property
    def roles(self) -> Collection[str]:
        """The roles that the user is a member of."""
        return self._roles()

    @cached_property
    def host_name(self) -> str:
        """Empty unless the name leads back to the address: anyone can claim any name in their own reverse zone."""
        return _lookups.run(lambda: _confirmed_name(self.peer.host))


def _confirmed_name(address: str) -> str:
    try:
        name = _socket.getnameinfo((address, 0), _socket.NI_NAMEREQD)[0]
        return name.lower() if any(found[4][0] == address for found in _socket.getaddrinfo(name, None)) else ""
    except (OSError, UnicodeError):
        return ""


class HbaMatcher:
    def __init__(self, rules: Sequence[HbaRule], replication_apart: bool = False) -> None:
        self._rules = rules
        # Pgpool has no `replication` keyword, so in a file written for it, `all` means all.
        self._replication_apart = replication_apart or any("replication" in rule.databases.keywords for rule in rules)

    def match(self, applicant: Applicant) -> HbaRule | None:
        for rule in self._rules:
            if (
                _kind_matches(rule.kind, applicant)
                and _address_matches(rule.address, applicant)
                and self._database_matches(rule.databases, applicant)
                and user_matches(rule.users, applicant)
            ):
                return rule
        return None

    def _database_matches(self, field: Names, applicant: Applicant) -> bool:
        if applicant.physical_replication:  # reaches every database, whichever it names
            return ("replication" if self._replication_apart else "all") in field.keywords
        return (
            "all" in field.keywords
            or applicant.database in field.names
            or any(search(pattern, applicant.database) for pattern in field.patterns)
            or ("sameuser" in field.keywords and applicant.database == applicant.user)
            or (not field.keywords.isdisjoint(("samerole", "samegroup")) and applicant.database in applicant.roles)
        )


def _kind_matches(kind: str, applicant: Applicant) -> bool:
    if applicant.peer.is_local:
        return kind == "local"
    return kind in ("host", "hostnogssenc", "hostssl" if applicant.tls else "hostnossl")


def user_matches(field: Names, applicant: Applicant) -> bool:
    return (
        "all" in field.keywords
        or applicant.user in field.names
        or any(search(pattern, applicant.user) for pattern in field.patterns)
        or any(group in applicant.roles for group in field.groups)
    )


def _address_matches(address: Network | HostName | str, applicant: Applicant) -> bool:
    if isinstance(address, Network):
        return applicant.ip in address
    if isinstance(address, HostName):
        name = applicant.host_name
        return name.endswith(address.name) if address.name.startswith(".") else name == address.name
    return address == "all" or any(
        applicant.ip in Network(version, own, mask if address == "samenet" else -1)
        for version, own, mask in local_networks()
    )

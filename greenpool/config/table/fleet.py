"""etcd, Patroni, and several instances behind a load balancer."""

import ipaddress
from urllib.parse import urlsplit

from greenpool.config.kinds import Boolean, Choice, Context, ListOf, OptionalLocation, Port, SecretText, Text, ValueType
from greenpool.config.param import RELOAD, RESTART, Param
from greenpool.config.table.watchdog import WatchdogParams

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


class Networks(ValueType[tuple[Network, ...]]):
    allowed = "addresses or networks separated by commas, such as 192.0.2.5, 10.1.0.0/16"

    def parse(self, text: str, context: Context) -> tuple[Network, ...]:
        items = [] if text.strip().lower() == "none" else ListOf().parse(text, context)
        return tuple(self._network(item) for item in items)

    def _network(self, text: str) -> Network:
        try:
            return ipaddress.ip_network(text)
        except ValueError:
            raise self.refuse(text) from None

    def show(self, value: tuple[Network, ...]) -> str:
        return ",".join(map(str, value))


def split_place(text: str, default_port: int) -> tuple[str, int]:
    """The host and port of "host", "host:port", "[::1]:port" or a URL. Raises ValueError."""
    parts = urlsplit(text if "://" in text else f"//{text}")
    bare = not (parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc)
    if not (parts.hostname and bare and parts.port != 0 and text.isprintable() and " " not in text):
        raise ValueError(text)
    parts.hostname.encode("idna")
    return parts.hostname, parts.port or default_port


def join_place(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class HostAndPort(Text):
    allowed = "host or host:port"

    def parse(self, text: str, context: Context) -> str:
        try:
            split_place(f"tcp://{text}", 1)
        except ValueError:
            raise self.refuse(text) from None
        return text


class Url(Text):
    """Read into the form scheme://host:port."""

    allowed = "http://host:port or https://host:port"

    def __init__(self, default_port: int) -> None:
        self.default_port = default_port

    def parse(self, text: str, context: Context) -> str:
        scheme, _, place = text.rpartition("://")
        try:
            if scheme in ("", "http", "https"):
                return f"{scheme or 'http'}://{join_place(*split_place(place, self.default_port))}"
        except ValueError:
            pass
        if "@" in place:  # a password must not reach the log
            raise self.refuse(place.rpartition("@")[2], "has a login before it")
        raise self.refuse(text)


class EtcdParams:
    """etcd"""

    wd_arbiter = Param(
        Choice("builtin", "etcd"),
        "builtin",
        RESTART,
        "Who settles leadership and stores the cluster view: the members' own majority, or etcd.",
        own=True,
    )
    wd_etcd_endpoints = Param(ListOf(item=Url(2379)), "", RELOAD, "The client URLs of etcd's members.", own=True)
    wd_etcd_prefix = Param(
        Text(), "/greenpool/", RESTART, "Begins every key. Each PostgreSQL cluster needs its own.", own=True
    )
    wd_etcd_user = Param(Text(), "", RELOAD, "The user that logs in to etcd; '' for no login.", own=True)
    wd_etcd_password = Param(SecretText(), "", RELOAD, "That user's password, as text or AES-encrypted.", own=True)
    wd_etcd_ca_cert = Param(
        OptionalLocation(), "", RELOAD, "Authorities trusted for etcd; '' for the usual public ones.", own=True
    )
    wd_etcd_cert = Param(OptionalLocation(), "", RELOAD, "A certificate to show to etcd.", own=True)
    wd_etcd_key = Param(OptionalLocation(), "", RELOAD, "The private key of wd_etcd_cert.", own=True)


class PatroniParams:
    """Patroni"""

    patroni_urls = Param(
        ListOf(item=Url(8008)),
        "",
        RESTART,
        "REST addresses of some of Patroni's members. The nodes and the primary are then taken from Patroni.",
        own=True,
    )
    patroni_ca_cert = Param(
        OptionalLocation(), "", RELOAD, "Authorities trusted for Patroni; '' for the system's.", own=True
    )
    patroni_cert = Param(OptionalLocation(), "", RELOAD, "A certificate to show to Patroni.", own=True)
    patroni_key = Param(OptionalLocation(), "", RELOAD, "The private key of patroni_cert.", own=True)


class FleetParams:
    """Behind a load balancer"""

    proxy_protocol_from = Param(
        Networks(), "", RELOAD, "Connections from these addresses or networks begin with a PROXY header.", own=True
    )
    fleet_peers = Param(
        ListOf(item=HostAndPort()),
        "",
        RESTART,
        "Without a watchdog: every instance, this one included, as host or host:fleet_port.",
        own=True,
    )
    fleet_address = Param(
        Text(),
        "",
        RESTART,
        "Where other instances reach this one; '' listens on every address, and gives out the one that reaches etcd.",
        own=True,
    )
    fleet_port = Param(Port(), 9010, RESTART, "The port for other instances, with etcd or fleet_peers.", own=True)
    fleet_share_connections = Param(
        Boolean(), "off", RESTART, "Makes max_db_connections the limit for all instances together.", own=True
    )


def uses_etcd(settings: WatchdogParams) -> bool:
    return settings.use_watchdog and isinstance(settings, EtcdParams) and settings.wd_arbiter == "etcd"


def has_peers(settings: WatchdogParams) -> bool:
    """Whether other instances serve the same databases, and this one can talk to them."""
    return settings.use_watchdog or (isinstance(settings, FleetParams) and bool(settings.fleet_peers))

"""What the daemon takes from the settings."""

import os
import zlib
from pathlib import Path

from greenpool.config import Member, Settings
from greenpool.config.fencing import nodes_of, pair_warnings
from greenpool.config.roster import declared
from greenpool.errors import UserError
from greenpool_watchdog.codec import SenderSettings
from greenpool_watchdog.core.messages import MemberList
from greenpool_watchdog.core.reconfiguration import list_in
from greenpool_watchdog.core.rules import MemberRules, Timing

MEMBER_LIST = "the list of members"
_BINDING = ("wd_heartbeat_deadtime", "enable_consensus_with_half_votes")
_ADVISORY = (
    "delegate_ip",
    "wd_lifecheck_method",
    "wd_heartbeat_keepalive",
    "failover_when_quorum_exists",
    "failover_require_consensus",
    "allow_multiple_failover_requests_from_node",
    "wd_remove_shutdown_nodes",
    "wd_lost_node_removal_timeout",
    "wd_no_show_node_removal_timeout",
    "backend_clustering_mode",
    "failover_method",
    "health_check_period",
    "wd_fencing",
    "wd_fence_timeout",
)
_FENCING_KEEPALIVE = 0.5  # the turns to fence follow from the beat, so it is short, and the same on both members


def myself(settings: Settings) -> Member:
    if not settings.use_watchdog or settings.node_id is None:
        raise UserError("use_watchdog is off in this configuration")
    return settings.members[settings.node_id]


def has_members(settings: Settings) -> bool:
    """If not, an outside DCS elects the leader, and the daemon only keeps the address."""
    if not settings.use_watchdog:
        raise UserError("use_watchdog is off in this configuration")
    return settings.wd_arbiter == "builtin"


def is_witness(settings: Settings) -> bool:
    return has_members(settings) and myself(settings).witness


def timing(settings: Settings) -> Timing:
    keepalive = _FENCING_KEEPALIVE if settings.wd_fencing else settings.wd_heartbeat_keepalive
    return Timing.of(settings.wd_heartbeat_deadtime, keepalive)


def rules(settings: Settings) -> MemberRules:
    members = settings.members
    return MemberRules(
        me=myself(settings).id,
        members=tuple(members),
        timing=timing(settings),
        witnesses=frozenset(member.id for member in members.values() if member.witness),
        priority=settings.wd_priority,
        half_votes=settings.enable_consensus_with_half_votes,
        remove_shutdown=settings.wd_remove_shutdown_nodes,
        remove_lost_after=settings.wd_lost_node_removal_timeout,
        remove_no_show_after=settings.wd_no_show_node_removal_timeout,
        need_consensus=settings.failover_when_quorum_exists and settings.failover_require_consensus,
        repeat_votes=settings.allow_multiple_failover_requests_from_node,
        fence_timeout=settings.wd_fence_timeout if settings.wd_fencing else 0,
        nodes=tuple((member, node) for member in members for node in nodes_of(settings, member)),
    )


def list_text(listed: MemberList) -> str:
    return " ".join(
        f"{member}(witness)" if member in listed.witnesses else str(member) for member in sorted(listed.members)
    )


def sender_settings(settings: Settings) -> SenderSettings:
    members = list_text(list_in(rules(settings)))
    backends = " ".join(f"{node.id}={node.host}:{node.port}" for node in declared(settings).values())
    system = os.uname()
    return SenderSettings(
        system=f"{system.sysname} {system.nodename}",
        binding={MEMBER_LIST: members} | {name: _text(getattr(settings, name)) for name in _BINDING},
        advisory={"the list of backends": _text(backends)}
        | {name: _text(getattr(settings, name)) for name in _ADVISORY},
    )


def _text(value: object) -> str:
    """Short, since it travels in every heartbeat."""
    text = ("on" if value else "off") if isinstance(value, bool) else str(value)
    return text if len(text) <= 100 else f"{text[:80]}... (checksum {zlib.crc32(os.fsencode(text)):08x})"


def differences(ours: dict[str, str], theirs: dict[str, str]) -> list[str]:
    return [
        f"{name} is '{theirs[name]}' there and '{value}' here"
        for name, value in ours.items()
        if theirs.get(name, value) != value
    ]


def _number(settings: Settings) -> int:
    """Tells this daemon's files from those of another on the same host."""
    return myself(settings).wd_port if has_members(settings) else settings.port


def socket_path(settings: Settings) -> Path:
    return Path(settings.wd_ipc_socket_dir, f".s.PGPOOLWD_CMD.{_number(settings)}")


def state_path(settings: Settings) -> Path:
    return Path(settings.work_dir, f"greenpool_watchdog.{_number(settings)}")


def risks(settings: Settings) -> list[str]:
    """What the settings give up, in plain words. Logged at start and shown by `greenpool status`."""
    voters, found = len(settings.members), pair_warnings(settings)
    if settings.enable_consensus_with_half_votes and voters % 2 == 0:
        found.append(
            "enable_consensus_with_half_votes is on: if the network splits the members in half, both halves hold the "
            "virtual IP and each may write to a primary of its own. A witness (wd_witnessN) avoids that."
        )
    removal = ("wd_remove_shutdown_nodes", "wd_lost_node_removal_timeout", "wd_no_show_node_removal_timeout")
    found += [
        f"{name} is set: members that cannot reach each other may each count a majority, and then there can be two "
        "holders of the virtual IP and two primaries."
        for name in removal
        if getattr(settings, name)
    ]
    if not settings.wd_authkey:
        found.append("wd_authkey is empty: anyone who can reach the watchdog's ports can vote and change the view.")
    return found

"""The cluster as this member sees it, in the JSON of Pgpool's watchdog information, with some keys added."""

from enum import IntEnum
from typing import Any

from greenpool.config import Member, Settings
from greenpool_watchdog import member_config
from greenpool_watchdog.core.machine import Machine
from greenpool_watchdog.core.messages import ElectionRole, Status
from greenpool_watchdog.core.quorum import Membership
from greenpool_watchdog.packet_filter import PacketFilter


class PgpoolState(IntEnum):
    """Those of Pgpool's states that we have."""

    DEAD = 0
    JOINING = 2
    LEADER = 4
    PARTICIPATING_IN_ELECTION = 5
    STANDING_FOR_LEADER = 6
    STANDBY = 7
    LOST = 8
    IN_NETWORK_TROUBLE = 9
    SHUTDOWN = 10


_ROLES = {
    ElectionRole.LEADER: PgpoolState.LEADER,
    ElectionRole.CANDIDATE: PgpoolState.STANDING_FOR_LEADER,
    ElectionRole.STANDBY: PgpoolState.STANDBY,
}


def describe(
    machine: Machine, settings: Settings, packet_filter: PacketFilter, escalated: bool, now: float
) -> dict[str, Any]:
    quorum = machine.quorum
    ordered = [settings.members[member] for member in (machine.me, *quorum.peers)]
    members = [_member(member, machine, settings, packet_filter, escalated, now) for member in ordered]
    leader = next((member for member in members if member["ID"] == machine.leader), None)
    return {
        "RemoteNodeCount": len(quorum.peers),
        "MemberRemoteNodeCount": quorum.voters - 1,
        "NodesRequireForQuorum": quorum.normally_needed,
        "QuorumStatus": _quorum_status(machine),
        "AliveNodeCount": len(quorum.present),
        "Escalated": int(escalated),
        "LeaderNodeName": leader["NodeName"] if leader else "Not Set",
        "LeaderHostName": leader["HostName"] if leader else "Not Set",
        "NodeCount": len(members),
        "WatchdogNodes": members,
        "LeaderID": machine.leader,
        "Term": machine.election.term,
        "Epoch": machine.view.epoch,
        "Serving": now < machine.views.serve_until,
        "ServingAlone": quorum.alone,
        "HoldsBothVotes": quorum.both_votes,
        "FenceTurn": machine.fencing.place,
        "DroppedMessages": dict(packet_filter.dropped),
        "Warnings": member_config.risks(settings)
        + _disputes(packet_filter)
        + _doubts(machine)
        + _fence_problems(machine)
        + _changes(machine),
    }


def _quorum_status(machine: Machine) -> int:
    quorum = machine.quorum
    if quorum.in_touch < quorum.normally_needed:
        return -1
    if machine.leader is None:
        return -2
    return 1 if 2 * quorum.in_touch > quorum.voters else 0


def _doubts(machine: Machine) -> list[str]:
    advice = "Restore the link to them; only if their hosts are off, run `greenpool serve-alone`"
    return [f"this member cannot know that its view is current: {machine.doubt}. {advice}"] if machine.doubt else []


def _fence_problems(machine: Machine) -> list[str]:
    problem, quorum = machine.fencing.problem, machine.quorum
    if problem and quorum.in_touch < quorum.needed:
        return [f"{problem}, and is tried again. If that host is off, run `greenpool serve-alone`"]
    return [problem] if problem else []


def _changes(machine: Machine) -> list[str]:
    lists = machine.reconfiguration
    coming = member_config.list_text(lists.coming)
    return [f"the list of members is to become {coming}, but {lists.obstacle}"] if lists.obstacle else []


def _disputes(packet_filter: PacketFilter) -> list[str]:
    refusals = [f"member {member} is refused: {refusal.why}" for member, refusal in packet_filter.refused.items()]
    return refusals + [
        f"member {member}: {text}" for member, texts in packet_filter.differences.items() for text in texts
    ]


def _member(
    member: Member, machine: Machine, settings: Settings, packet_filter: PacketFilter, escalated: bool, now: float
) -> dict[str, Any]:
    local = member.id == machine.me
    last = None if local else machine.quorum.peers[member.id].status
    live = machine.quorum.present.get(member.id)
    state = _own_state(machine) if local else _peer_state(machine, member.id)
    membership = machine.quorum.revoked.get(member.id, Membership.MEMBER)
    system = packet_filter.ours.system if local else packet_filter.systems.get(member.id)
    return {
        "ID": member.id,
        "State": state.value,
        "Membership": membership.value,
        "MembershipString": membership.name.replace("_", "-"),
        "NodeName": f"{member.host}:{member.pgpool_port} {system}" if system else "Not_Set",
        "HostName": member.host,
        "StateName": state.name.replace("_", " "),
        "DelegateIP": settings.delegate_ip or "Not_Set",
        "WdPort": member.wd_port,
        "PgpoolPort": member.pgpool_port,
        "Priority": settings.wd_priority if local else last.priority if last else 0,
        "Witness": member.witness,
        "Holding": escalated if local else bool(live and live.holding),
        "CannotLead": machine.unfit(now) if local else _reason_of(live),
        "SeesDown": sorted(machine.down) if local else [node for node, _ in live.down] if live else [],
    }


def _reason_of(status: Status | None) -> str:
    if status is None or status.fit:
        return ""
    return "see its own status" if status.proxy_answers else "its proxy does not answer"


def _own_state(machine: Machine) -> PgpoolState:
    if machine.trouble:
        return PgpoolState.IN_NETWORK_TROUBLE
    if machine.election.role is ElectionRole.STANDBY and machine.leader is None:
        quorate = machine.quorum.in_touch >= machine.quorum.needed
        return PgpoolState.PARTICIPATING_IN_ELECTION if quorate else PgpoolState.JOINING
    return _ROLES[machine.election.role]


def _peer_state(machine: Machine, member: int) -> PgpoolState:
    peer = machine.quorum.peers[member]
    if status := machine.quorum.present.get(member):
        return _ROLES[status.role]
    if peer.status is None:
        return PgpoolState.DEAD
    return PgpoolState.SHUTDOWN if peer.left else PgpoolState.LOST

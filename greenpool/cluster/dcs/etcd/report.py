"""The members as etcd shows them, in the JSON that the watchdog gives for its own."""

from typing import Any

from greenpool.cluster.dcs.etcd.keys import MemberStatus, Registration
from greenpool.cluster.dcs.etcd.member import LocalMember
from greenpool.cluster.dcs.etcd.session import EtcdSession
from greenpool.config import Settings

_STATES = {"JOINING": 2, "LEADER": 4, "STANDBY": 7, "LOST": 8, "SHUTDOWN": 10}  # Pgpool's numbers


def describe(
    me: LocalMember, session: EtcdSession, settings: Settings, warnings: list[str], now: float
) -> dict[str, Any]:
    keys = session.keys
    in_touch = keys is not None and now < session.asked + me.timing.deadtime
    registrations = {**(keys.registrations if keys else {}), me.name: me.registration}
    alive = {**(keys.alive if keys and in_touch else {}), me.name: me.status}
    leader = me.name if now < me.leads_until else keys.leader if keys and in_touch else ""
    numbers = _numbers(registrations, alive)

    def row(name: str) -> dict[str, Any]:
        registration, status = registrations[name], alive.get(name, MemberStatus())
        state = (
            "LEADER" if name == leader else "STANDBY" if name in alive else "SHUTDOWN" if registration.left else "LOST"
        )
        if name == me.name and not in_touch:
            state = "JOINING"
        return {
            "ID": numbers[name],
            "State": _STATES[state],
            "Membership": 0,
            "MembershipString": "MEMBER",
            "NodeName": f"{registration.host}:{registration.client_port} {registration.system}",
            "HostName": registration.host,
            "StateName": state,
            "DelegateIP": settings.delegate_ip or "Not_Set",
            "WdPort": registration.port,
            "PgpoolPort": registration.client_port,
            "Priority": registration.priority,
            "Witness": False,
            "Holding": status.holding,
            "CannotLead": status.unfit,
            "SeesDown": [int(node) for node in status.down if node.isdecimal()],
        }

    rows = {name: row(name) for name in sorted(registrations, key=lambda name: (name != me.name, numbers[name]))}
    leading = rows.get(leader)
    return {
        "RemoteNodeCount": len(rows) - 1,
        "MemberRemoteNodeCount": len(rows) - 1,
        "NodesRequireForQuorum": 1,  # the majority that counts is etcd's own
        "QuorumStatus": -1 if not in_touch else 1 if leading else -2,
        "AliveNodeCount": len(alive) - 1,
        "Escalated": int(me.status.holding or (leader == me.name and not settings.delegate_ip)),
        "LeaderNodeName": leading["NodeName"] if leading else "Not Set",
        "LeaderHostName": leading["HostName"] if leading else "Not Set",
        "NodeCount": len(rows),
        "WatchdogNodes": list(rows.values()),
        "LeaderID": leading["ID"] if leading else None,
        "Term": keys.term.number if keys else 0,
        "Epoch": me.view.serial,
        "Serving": now < me.serve_until,
        "ServingAlone": False,
        "DroppedMessages": {},
        "Warnings": [*filter(None, [session.problem]), *warnings],
        "Etcd": session.etcd.endpoint,
    }


def _numbers(registrations: dict[str, Registration], alive: dict[str, MemberStatus]) -> dict[str, int]:
    """Each member's pgpool_node_id if it has one of its own, and else the lowest number that is free."""
    numbers: dict[str, int] = {}
    for name in sorted(
        registrations,
        key=lambda n: (n not in alive, registrations[n].number < 0, registrations[n].host, registrations[n].port, n),
    ):
        wishes = (registrations[name].number, *range(len(registrations)))
        numbers[name] = next(number for number in wishes if number >= 0 and number not in numbers.values())
    return numbers

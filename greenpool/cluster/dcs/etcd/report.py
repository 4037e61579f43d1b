"""The members as etcd shows them, in the JSON that the watchdog gives for its own."""

from typing import Any

from greenpool.cluster.dcs.etcd.board import Seat, Status
from greenpool.cluster.dcs.etcd.member import Member
from greenpool.cluster.dcs.etcd.session import EtcdSession
from greenpool.config import Settings

_STATES = {"JOINING": 2, "LEADER": 4, "STANDBY": 7, "LOST": 8, "SHUTDOWN": 10}  # Pgpool's numbers


def describe(me: Member, session: EtcdSession, settings: Settings, troubles: list[str], now: float) -> dict[str, Any]:
    board = session.board
    in_touch = board is not None and now < session.asked + me.timing.deadtime
    seats = {**(board.seats if board else {}), me.name: me.seat}
    alive = {**(board.alive if board and in_touch else {}), me.name: me.status}
    leader = me.name if now < me.leads_until else board.leader if board and in_touch else ""
    numbers = _numbers(seats, alive)

    def row(name: str) -> dict[str, Any]:
        seat, status = seats[name], alive.get(name, Status())
        state = "LEADER" if name == leader else "STANDBY" if name in alive else "SHUTDOWN" if seat.left else "LOST"
        if name == me.name and not in_touch:
            state = "JOINING"
        return {
            "ID": numbers[name],
            "State": _STATES[state],
            "Membership": 0,
            "MembershipString": "MEMBER",
            "NodeName": f"{seat.host}:{seat.client_port} {seat.system}",
            "HostName": seat.host,
            "StateName": state,
            "DelegateIP": settings.delegate_ip or "Not_Set",
            "WdPort": seat.port,
            "PgpoolPort": seat.client_port,
            "Priority": seat.priority,
            "Witness": False,
            "Holding": status.holding,
            "CannotLead": status.unfit,
            "SeesDown": [int(node) for node in status.down if node.isdecimal()],
        }

    rows = {name: row(name) for name in sorted(seats, key=lambda name: (name != me.name, numbers[name]))}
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
        "Term": board.term.number if board else 0,
        "Epoch": me.view.serial,
        "Serving": now < me.serve_until,
        "ServingAlone": False,
        "DroppedMessages": {},
        "Warnings": [*filter(None, [session.problem]), *troubles],
        "Etcd": session.etcd.endpoint,
    }


def _numbers(seats: dict[str, Seat], alive: dict[str, Status]) -> dict[str, int]:
    """Each member's pgpool_node_id if it has one of its own, and else the lowest number that is free."""
    numbers: dict[str, int] = {}
    for name in sorted(seats, key=lambda n: (n not in alive, seats[n].number < 0, seats[n].host, seats[n].port, n)):
        wishes = (seats[name].number, *range(len(seats)))
        numbers[name] = next(number for number in wishes if number >= 0 and number not in numbers.values())
    return numbers

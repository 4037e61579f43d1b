"""What each PCP request does, once its sender has logged in."""

import json
import struct
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from greenpool.admin import top
from greenpool.admin.pcp import frames
from greenpool.admin.pcp.frames import COMPLETE, refusal, reply
from greenpool.admin.tables import census, nodes, parameters, processes
from greenpool.cluster import status
from greenpool.cluster.manager import OPERATIONS, Manager
from greenpool.ipc.view import NodeView

_STATUS_NUMBERS = {"unused": 0, "waiting": 1, "up": 2, "down": 3, "quarantine": 3}
_ROLE_NUMBERS = {"main": 0, "replica": 1, "primary": 2, "standby": 3}
_WEIGHT_SCALE = 2147483647
_STOP_MODES = {b"s": "smart", b"f": "fast", b"i": "fast"}
_CALLS: dict[str, tuple[tuple[type, ...], ...]] = {  # the types that each argument may have
    "status": (),
    "top": ((str,), (int,)),
    "attach": ((int,), (bool,), (bool,)),
    "detach": ((int,), (bool,), (bool,)),
    "promote": ((int,), (bool,), (bool,), (bool,)),
    "accept_primary": ((int,), (bool,)),
    "preview": ((str,), (int,)),
    "switchover": ((int, type(None)), (bool,), (bool,)),
    "recover": ((int,),),
    "drain": ((bool,), (bool,)),
    "move_vip": ((int, type(None)), (int, float), (bool,)),
    "vacate_vip": ((int, float), (bool,)),
    "resume": ((str, type(None)),),
}
# Their last argument accepts a loss, of commits or of slots, and may be left out.
_MAY_LOSE = ("attach", "detach", "promote", "accept_primary", "switchover")


class Requests:
    """A handler takes the request's body and returns the frames of the reply. It raises PgError or UserError."""

    def __init__(self, manager: Manager) -> None:
        self._manager, self._cluster = manager, manager.cluster
        self.handlers: dict[bytes, Callable[[bytes], bytes]] = {
            b"L": self._node_count,
            b"I": self._node_info,
            b"H": self._health_check_stats,
            b"N": self._process_count,
            b"P": self._process_info,
            b"B": self._pool_status,
            b"W": self._watchdog_info,
            b"C": lambda body: self._operate(b"c", "attach", body),
            b"D": lambda body: self._operate(b"d", "detach", body, False),
            b"d": lambda body: self._operate(b"d", "detach", body, True),
            b"J": lambda body: self._promote(body, gracefully=False),
            b"j": lambda body: self._promote(body, gracefully=True),
            b"O": lambda body: self._operate(b"c", "recover", body),
            b"T": lambda body: self._stop(body, everywhere=False),
            b"t": lambda body: self._stop(body, everywhere=True),
            b"Z": lambda body: self._in_scope(b"z", "reload", body),
            b"V": lambda body: self._in_scope(b"v", "rotate", body),
            b"G": self._empty_cache,
            b"A": self._set_parameter,
            b"F": lambda _: b"",
            frames.CALL: self._call,
        }

    def _nodes(self) -> list[NodeView]:
        return nodes.all_nodes(self._cluster.shared.view.read())

    def _node_id(self, body: bytes) -> int:
        node = frames.number(body, "node id")
        if not 0 <= node < len(self._nodes()):
            self._cluster.require_node(node)
        return node

    def _node_count(self, _: bytes) -> bytes:
        return reply(b"l", COMPLETE, len(self._nodes()))

    def _node_info(self, body: bytes) -> bytes:
        chosen = self._nodes() if frames.number(body, "node id") == -1 else [self._nodes()[self._node_id(body)]]
        return _series(b"i", "NodeInfo", [self._describe(node) for node in chosen])

    def _describe(self, node: NodeView) -> list[object]:
        settings = self._cluster.settings
        weight = f"{nodes.weight_share(settings, node.id) * _WEIGHT_SCALE:.6f}"
        return [
            *(node.host, node.port, _STATUS_NUMBERS[node.status], int(node.status == "quarantine"), node.pg_status),
            *(weight, _ROLE_NUMBERS[node.role], node.pg_role),
            *([] if settings.pcp_node_info_layout == "4.3" else [int(node.delay_is_time)]),
            *(node.delay, node.replication_state, node.replication_sync_state, int(node.last_status_change)),
        ]

    def _health_check_stats(self, body: bytes) -> bytes:
        rows = nodes.pool_health_check_stats(self._cluster.shared.view.read(), self._manager.health_stats())
        return reply(b"h", COMPLETE, *rows[self._node_id(body)])

    def _process_count(self, _: bytes) -> bytes:
        pids = [load.pid for load in self._cluster.shared.workers.loads()]
        return reply(b"n", COMPLETE, len(pids), *pids)

    def _process_info(self, body: bytes) -> bytes:
        pid, cluster = frames.number(body, "process id"), self._cluster
        taken = census.take_census(cluster.bus, cluster.shared)
        if pid and pid not in (load.pid for load in taken.workers):
            raise refusal(f"no worker has the process id {pid}")
        rows = processes.pool_pools(taken, cluster.config.cluster, cluster.settings.backends, time.time())
        return _series(b"p", "ProcessInfo", [row for row in rows if not pid or row[0] == str(pid)])

    def _pool_status(self, _: bytes) -> bytes:
        rows = parameters.pool_status(self._cluster.settings, self._cluster.shared)
        size = frames.frame(b"b", frames.pack("ArraySize") + struct.pack("!i", len(rows)))
        return size + _items(b"b", "ProcessConfig", rows)

    def _watchdog_info(self, body: bytes) -> bytes:
        member, info = frames.number(body, "watchdog id"), self._cluster.dcs.describe()
        if info is None:
            raise refusal("there is no watchdog: use_watchdog is off")
        if member != -1:
            chosen = [each for each in info["WatchdogNodes"] if each["ID"] == member]
            if not chosen:
                raise refusal(f"there is no watchdog member {member}")
            info = {**info, "WatchdogNodes": chosen, "NodeCount": 1}
        return reply(b"w", COMPLETE, json.dumps(info))

    def _operate(self, kind: bytes, name: str, body: bytes, *args: object) -> bytes:
        self._manager.operate(name, self._node_id(body), *args)
        return reply(kind, COMPLETE)

    def _promote(self, body: bytes, gracefully: bool) -> bytes:
        if body.partition(b"\0")[2][:1] == b"s":
            return self._operate(b"d", "switchover", body, gracefully)
        return self._operate(b"d", "promote", body, gracefully, True)

    def _stop(self, body: bytes, everywhere: bool) -> bytes:
        if body[:1] not in _STOP_MODES:
            raise refusal("invalid stop mode", "It must be s, f or i.")
        if self._manager.promoting:
            raise refusal("a failover or switchover is under way; try again when it is over")
        self._send("stop", everywhere, _STOP_MODES[body[:1]])
        return reply(b"t", COMPLETE)

    def _in_scope(self, kind: bytes, name: str, body: bytes) -> bytes:
        if body[:1] not in (b"l", b"c"):
            raise refusal("invalid scope", "It must be l or c.")
        self._send(name, body[:1] == b"c")
        return reply(kind, COMPLETE)

    def _send(self, name: str, everywhere: bool, *args: str) -> None:
        if everywhere:
            self._cluster.peers.ask_all(name, *args)
        else:
            self._cluster.peers.answer(name, *args)

    def _empty_cache(self, _: bytes) -> bytes:
        if not self._cluster.settings.memory_cache_enabled:
            raise refusal("there is no query cache: memory_cache_enabled is off")
        self._cluster.shared.write_times.stamp_everywhere()  # no result outlives a write to its tables
        return reply(b"g", COMPLETE)

    def _set_parameter(self, body: bytes) -> bytes:
        """We send no notices, so there is nothing for the one parameter to filter."""
        fields = frames.unpack(body)
        if len(fields) != 2 or fields[0].lower() != "client_min_messages":
            raise refusal("only client_min_messages can be set for a PCP connection")
        return reply(b"a", COMPLETE)

    def _call(self, body: bytes) -> bytes:
        name, args = _read_call(body)
        if name == "status":
            result: Any = status.describe(self._cluster)
        elif name == "top":
            result = top.describe(self._cluster, *args)
        elif name in OPERATIONS:
            result = self._manager.operate(name, *args)
        else:
            result = self._cluster.peers.answer(name, *args)
        return reply(frames.CALL_REPLY, json.dumps(result))


def _read_call(body: bytes) -> tuple[str, list[Any]]:
    try:
        name, *args = json.loads(body.removesuffix(b"\0"))
        if name in _MAY_LOSE and len(args) == len(_CALLS[name]) - 1:
            args.append(False)
        if all(type(arg) in types for arg, types in zip(args, _CALLS[name], strict=True)):
            return name, args
    except (ValueError, TypeError, KeyError):
        pass
    raise refusal("the request is not one that this release of greenpool knows")


def _series(kind: bytes, label: str, rows: Sequence[Sequence[object]]) -> bytes:
    return reply(kind, "ArraySize", len(rows)) + _items(kind, label, rows)


def _items(kind: bytes, label: str, rows: Iterable[Sequence[object]]) -> bytes:
    return b"".join(reply(kind, label, *row) for row in rows) + reply(kind, COMPLETE)

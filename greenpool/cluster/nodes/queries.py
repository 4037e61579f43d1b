"""The questions that we ask of nodes. Any role that may log in can ask them; pg_monitor gets fuller answers."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

import gevent

from greenpool.cluster.model.observation import NodeError, Observation, Poll, Refused, Sender, Silent, WalEnd
from greenpool.cluster.nodes.connections import NodeLink, NodeLinks
from greenpool.sql.wal import REPLAYED, STANDBY_TIMELINE, end_of_wal

T = TypeVar("T")

_CONFIRMATIONS = re.compile(r"\s*(?:any|first)?\s*(\d+)\s*\(", re.IGNORECASE)

_OBSERVE = f"""
SELECT standby, (pg_control_system()).system_identifier,
    CASE WHEN standby THEN to_hex({STANDBY_TIMELINE}) ELSE left(pg_walfile_name(pg_current_wal_insert_lsn()), 8) END,
    CASE WHEN standby THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END - '0/0',
    pg_last_wal_receive_lsn() - '0/0', receiver.pid, receiver.status, receiver.sender_host, receiver.sender_port,
    has_function_privilege('pg_ls_waldir()', 'execute'),
    current_setting('default_transaction_read_only'), current_setting('synchronous_standby_names'),
    current_setting('synchronous_commit') NOT IN ('off', 'local'), pg_last_wal_replay_lsn() - '0/0'
FROM pg_is_in_recovery() AS standby LEFT JOIN pg_stat_wal_receiver AS receiver ON true"""
_NEWEST_SEGMENT = "SELECT max(left(name, 8)) FROM pg_ls_waldir() WHERE name ~ '^[0-9A-F]{24}$'"
_AWAITS_WAL = """
SELECT FROM pg_stat_activity WHERE backend_type = 'startup' AND wait_event = 'RecoveryRetrieveRetryInterval'"""
_SENDERS = "SELECT application_name, state, sync_state, extract(epoch FROM replay_lag) FROM pg_stat_replication"
_WRITTEN = """
SELECT pg_current_wal_insert_lsn() - '0/0', pg_current_wal_flush_lsn() - '0/0', wal_block_size, bytes_per_wal_segment
FROM pg_control_init()"""
_BYSTANDER_PATIENCE = 1.0


def observe(link: NodeLink) -> Observation:
    try:
        (row,) = link.query(_OBSERVE)
    except Refused as error:
        if error.sqlstate[:2] not in ("42", "0A", "55", "XX"):
            raise
        return Observation(in_recovery=link.query("SELECT pg_is_in_recovery()")[0][0] == "t")
    standby, system, timeline, position, received, receiver, status, host, port, may_list, *rest = row
    read_only, names, waits, replayed_to = rest
    seen = Observation(standby == "t", system or "", int(timeline or "0", 16), position=_number(position))
    seen = replace(seen, standby_names=names or "", confirmations=confirmations(names or ""), waits=waits == "t")
    if not seen.in_recovery:
        rows = link.query(_SENDERS)
        senders = {name or "": Sender(state or "", sync or "", float(lag or 0)) for name, state, sync, lag in rows}
        seen = replace(seen, senders=senders, connected=tuple(name or "" for name, *_ in rows))
        return replace(seen, read_only=read_only == "on", forked=_number(replayed_to))
    seen = replace(
        seen,
        received=_number(received),
        replaying=received is None and not link.query(_AWAITS_WAL),  # it asks for a stream once its own WAL has ended
        timeline_exact=status == "streaming",
        streaming=receiver is not None and status in (None, "streaming"),  # the status is hidden from most roles
        upstream=(host, int(port)) if host and port else None,
        follows=link.node_at(host, int(port)) if host and port else None,
    )
    if not seen.timeline_exact and may_list == "t":
        newest = int(link.query(_NEWEST_SEGMENT)[0][0] or "0", 16)
        return replace(seen, timeline=max(seen.timeline, newest), timeline_exact=True)
    return seen


def confirmations(synchronous_standby_names: str) -> int:
    count = _CONFIRMATIONS.match(synchronous_standby_names)
    return int(count[1]) if count else int(bool(synchronous_standby_names.strip()))


def try_to_observe(link: NodeLink) -> Observation | NodeError:
    return try_to_ask(link, observe)


def try_to_ask(link: NodeLink, question: Callable[[NodeLink], T]) -> T | NodeError:
    """A failover must not wait out our own timeout for a node that the health check has already given up."""

    def ask() -> T | NodeError:
        try:
            return question(link)
        except NodeError as error:
            return error

    generation, asking = link.generation, gevent.spawn(ask)
    while asking and link.generation == generation:
        asking.join(0.1)
    if asking:
        asking.kill()
        return Silent("does not answer")
    answer: T | NodeError = asking.get()
    return answer


def observe_all(links: NodeLinks, nodes: Iterable[int], others: Iterable[int] = ()) -> Poll:
    """Ask at once, and wait for all of `nodes`. One of the `others` that is slow to answer is left out."""
    asked = {node: gevent.spawn(try_to_observe, links[node]) for node in nodes}
    extra = {node: gevent.spawn(try_to_observe, links[node]) for node in others if node not in asked}
    gevent.joinall(list(extra.values()), _BYSTANDER_PATIENCE)
    gevent.joinall(list(asked.values()))
    return poll_of({node: greenlet.get() for node, greenlet in (asked | extra).items() if greenlet.ready()})


def poll_of(answers: dict[int, Observation | NodeError]) -> Poll:
    return Poll(
        {node: answer for node, answer in answers.items() if isinstance(answer, Observation)},
        {node: answer for node, answer in answers.items() if isinstance(answer, NodeError)},
    )


def wal_end(primary: NodeLink) -> WalEnd:
    insert, flushed, page, segment = (int(value or 0) for value in primary.query(_WRITTEN)[0])
    return WalEnd(end_of_wal(insert, page, segment), flushed)


def send_wal(primary: NodeLink) -> None:
    """Have the primary send all its WAL. Records that no commit follows may otherwise lie in its buffers for 15 s."""
    primary.query("SELECT txid_current()")


def replayed(standby: NodeLink) -> tuple[int, int]:
    """The position in the primary's WAL up to which the node shows everything, and its timeline."""
    position, timeline = standby.query(REPLAYED)[0]
    return int(position or 0), int(timeline or 0)


def _number(text: str | None) -> int | None:
    return None if text is None else int(text)

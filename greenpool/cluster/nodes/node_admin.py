"""The changes that failover_method = builtin makes to servers, all by SQL."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

import gevent
import gevent.lock

from greenpool.auth.node_login import NodeLogin
from greenpool.cluster.context import ClusterContext
from greenpool.cluster.model import conninfo
from greenpool.cluster.model.conninfo import READ_ONLY_MARK
from greenpool.cluster.model.observation import NodeError, Refused
from greenpool.cluster.nodes import queries
from greenpool.cluster.nodes.connections import NodeConnection, NodeLinks
from greenpool.errors import UserError

_RETRY = 0.02
_NUDGES = (0, 0.1, 0.1, 0.3, 0.5, 1.0)
_TURN_SECONDS = 3.0  # for the other standbys to turn to a candidate
_PROMOTION_SECONDS = 3.0
_REVIEW_SECONDS = 60.0  # between looks at a node's allow_alter_system

_PRIVILEGES = "Set recovery_user to a superuser."
_ALLOW_ALTER_SYSTEM = "Set allow_alter_system = on there and reload it"
_FORBIDS_ALTER_SYSTEM = "SELECT WHERE current_setting('allow_alter_system', true) = 'off'"  # from PostgreSQL 17 on
_STREAMS_ELSEWHERE = "SELECT FROM pg_stat_wal_receiver WHERE sender_host <> $1 OR sender_port <> $2"


def wait_for(condition: Callable[[], object], deadline: float) -> bool:
    while not condition():
        if time.monotonic() >= deadline:
            return False
        gevent.sleep(_RETRY)
    return True


class NodeAdmin:
    def __init__(self, cluster: ClusterContext, links: NodeLinks) -> None:
        self._cluster, self._links = cluster, links
        self.links = NodeLinks(cluster, NodeLogin.for_changes)
        self._next_review: dict[int, float] = {}
        self._conninfo_locks: defaultdict[int, gevent.lock.Semaphore] = defaultdict(gevent.lock.Semaphore)

    def _session(self, node: int) -> NodeConnection:
        return NodeConnection(self._cluster, node, NodeLogin.for_changes(self._cluster.settings, node))

    def require_privileges(self, node: int) -> None:
        user = NodeLogin.for_changes(self._cluster.settings, node).user
        try:
            with self._session(node) as session:
                allowed = session.value("SELECT has_function_privilege('pg_promote(boolean, integer)', 'execute')")
        except Refused as error:
            raise UserError(f"node {node} {error}" + (f". {_PRIVILEGES}" if error.lasting else "")) from None
        if allowed != "t":
            raise UserError(f'the role "{user}" may not promote node {node}. {_PRIVILEGES}')

    def require_alter_system(self, node: int) -> None:
        """Raises UserError if a switchover could not make this node read-only, or point it at the new primary."""
        with contextlib.suppress(NodeError):  # the switchover's next step reports that
            if self._links[node].query(_FORBIDS_ALTER_SYSTEM):
                problem = f"node {node} has allow_alter_system = off, and a switchover must change its settings"
                raise UserError(f"{problem}. {_ALLOW_ALTER_SYSTEM}")

    def warn_of_alter_system(self, node: int) -> None:
        if time.monotonic() >= self._next_review.get(node, 0):
            self._next_review[node] = time.monotonic() + _REVIEW_SECONDS
            self._cluster.spawn(self._review, node)

    def _review(self, node: int) -> None:
        events, topic = self._cluster.events, ("alter system", node)
        with contextlib.suppress(NodeError):
            if self._links[node].query(_FORBIDS_ALTER_SYSTEM):
                text = f"node {node} has allow_alter_system = off: greenpool cannot point it at a new primary"
                events.warn(topic, f"{text}, nor switch over from it", f"{_ALLOW_ALTER_SYSTEM}.")
            else:
                events.clear(topic)

    def promote(self, node: int) -> bool:
        """Whether the node has left recovery. If not, its replay goes on, and it is harmless to ask again."""
        with self._session(node) as session:
            with contextlib.suppress(Refused):  # a role that may only promote has made nothing read-only either
                self._reset_read_only(session)
            session.query("SELECT CASE WHEN pg_is_in_recovery() THEN pg_promote(false) END")
        deadline = time.monotonic() + _PROMOTION_SECONDS
        return wait_for(lambda: not queries.observe(self._links[node]).in_recovery, deadline)

    def settle_in(self, node: int) -> None:
        """After a promotion. Until its first checkpoint, a primary shows pg_rewind its old timeline."""
        for standby in self._cluster.state.attached - {node}:
            self._cluster.spawn(self._hasten, standby, node)
        with contextlib.suppress(NodeError), self._session(node) as session:
            session.query("CHECKPOINT", timeout=None)

    def _hasten(self, node: int, primary: int) -> None:
        """A standby sleeps for wal_retrieve_retry_interval before it takes a new timeline, and a reload wakes it.

        Under synchronous replication every commit waits meanwhile.
        """
        with contextlib.suppress(NodeError), self._session(node) as session:
            for pause in _NUDGES:
                gevent.sleep(pause)
                seen = queries.observe(self._links[node])
                if self._cluster.state.primary != primary or seen.is_on(self._cluster.state.timeline):
                    return
                session.query("SELECT pg_reload_conf()")

    def gather_standbys(self, candidate: int, standbys: Iterable[int]) -> set[int]:
        """Make the standbys stream from the candidate. Returns those that soon do, with no WAL that it lacks."""
        deadline = time.monotonic() + _TURN_SECONDS
        turned: set[int] = set()
        turning = [self._cluster.spawn(self._turn, node, candidate, deadline, turned) for node in standbys]
        gevent.joinall(turning, _TURN_SECONDS)
        return set(turned)

    def _turn(self, node: int, candidate: int, deadline: float, turned: set[int]) -> None:
        def safe() -> bool:
            if self.links[node].query(_STREAMS_ELSEWHERE, *self._place(candidate)):
                return False
            return queries.observe(self._links[node]).held <= queries.observe(self._links[candidate]).held

        if self.repoint(node, candidate):
            with contextlib.suppress(NodeError):
                if wait_for(safe, deadline):
                    turned.add(node)

    def _place(self, node: int) -> tuple[str, int]:
        settings = self._cluster.settings
        backend = settings.backends[node]
        return settings.for_node("backend_replication_host", node) or backend.host, backend.port

    def repoint(self, node: int, upstream: int) -> bool:
        """Make a standby stream from another node. A failure is reported, and the node then gets no reads."""
        try:
            with self._session(node) as session, self._conninfo_locks[node]:
                self._repoint(session, node, upstream)
        except UserError as error:
            cause = f"it {error}" if isinstance(error, NodeError) else error
            text = f"node {node} could not be pointed at node {upstream}: {cause}"
            about_the_role = isinstance(error, Refused) and error.lasting
            self._cluster.events.warn(("repoint", node), text, _PRIVILEGES if about_the_role else "")
            return False
        self._cluster.events.clear(("repoint", node))
        return True

    def _repoint(self, session: NodeConnection, node: int, upstream: int) -> None:
        old = conninfo.parse(session.value("SHOW primary_conninfo") or "")
        if slot := session.value("SHOW primary_slot_name"):
            self._provide_slot(upstream, slot)
        new = conninfo.redirect(old, *self._place(upstream))
        if new != old:
            if session.query(_FORBIDS_ALTER_SYSTEM):
                rejoin = f"run `greenpool rejoin {node}` on its host"
                raise UserError(f"it has allow_alter_system = off. {_ALLOW_ALTER_SYSTEM}, or {rejoin}")
            self._set_conninfo(session, new)
            self._cluster.events.tell(f"node {node} is pointed at node {upstream}")

    def name_standby(self, node: int, name: str) -> None:
        with self._session(node) as session, self._conninfo_locks[node]:
            old = conninfo.parse(session.value("SHOW primary_conninfo") or "")
            self._set_conninfo(session, old | {"application_name": name})

    def name_database(self, node: int, database: str) -> bool:
        """Returns False if a standby's primary_conninfo names one already."""
        with self._session(node) as session, self._conninfo_locks[node]:
            old = conninfo.parse(session.value("SHOW primary_conninfo") or "")
            if lacks := bool(old) and not old.get("dbname"):
                self._set_conninfo(session, old | {"dbname": database})
            return lacks

    def _set_conninfo(self, session: NodeConnection, options: dict[str, str]) -> None:
        text = conninfo.render(options)
        session.query(f"ALTER SYSTEM SET primary_conninfo = E{conninfo.literal(text)}")
        session.query("SELECT pg_reload_conf()")
        if not wait_for(lambda: session.value("SHOW primary_conninfo") == text, time.monotonic() + 1):
            raise Refused("has not loaded its new primary_conninfo; its log may say why")

    def _provide_slot(self, node: int, slot: str) -> None:
        with self._session(node) as session:
            named = "FROM pg_replication_slots WHERE slot_name = $1"
            invalidated = "slot_type = 'physical' AND wal_status = 'lost'"  # no standby can stream through it again
            session.query(f"SELECT pg_drop_replication_slot(slot_name) {named} AND {invalidated}", slot)
            if not session.query(f"SELECT {named}", slot):
                session.query("SELECT pg_create_physical_replication_slot($1, true)", slot)

    def set_read_only(self, node: int, deadline: float) -> None:
        """Stop the writes of clients that reach the primary without us, and let those in progress end."""
        writers = "SELECT FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND backend_type = 'client backend'"
        with self._session(node) as session:
            if session.value("SHOW default_transaction_read_only") == "off":
                session.query(f"ALTER SYSTEM SET default_transaction_read_only = '{READ_ONLY_MARK}'")
                self._reload(session, "on", deadline)
            if not wait_for(lambda: not session.query(writers), deadline):
                raise UserError(f"a client that does not come through greenpool is still writing to node {node}")

    def reset_read_only(self, node: int) -> None:
        with self._session(node) as session:
            self._reset_read_only(session)

    def _reset_read_only(self, session: NodeConnection) -> None:
        ours = "SELECT FROM pg_file_settings WHERE name = 'default_transaction_read_only' AND setting = $1"
        if session.query(ours, READ_ONLY_MARK):
            session.query("ALTER SYSTEM RESET default_transaction_read_only")
            self._reload(session, "off", time.monotonic() + 1)

    def _reload(self, session: NodeConnection, expected: str, deadline: float) -> None:
        session.query("SELECT pg_reload_conf()")
        wait_for(lambda: session.value("SHOW default_transaction_read_only") == expected, deadline)

"""Reading and changing a node's synchronous_standby_names, as recovery_user."""

import time
from dataclasses import replace

from greenpool.auth.node_login import NodeLogin
from greenpool.cluster.context import ClusterContext
from greenpool.cluster.model import conninfo, standby_names
from greenpool.cluster.model.observation import NodeError, Refused, Synchrony
from greenpool.cluster.nodes import queries
from greenpool.cluster.nodes.connections import NodeConnection, NodeLink
from greenpool.cluster.nodes.node_admin import wait_for
from greenpool.errors import UserError

_PATIENCE = 1.0
_WRITER = "greenpool synchronous_mode"  # the application_name of a session that changes the setting

_ROLE = "SELECT current_user, current_setting('is_superuser'), current_setting('allow_alter_system', true)"
_IN_FILES = "SELECT setting FROM pg_file_settings WHERE lower(name) = 'synchronous_standby_names' ORDER BY seqno"
# The checkpointer looks for a reload before either of these waits. PostgreSQL 13 does not report the second.
_NODE = """
SELECT standby, (pg_control_system()).system_identifier, current_setting('synchronous_standby_names'),
    current_setting('synchronous_commit'), CASE WHEN standby THEN current_setting('primary_conninfo') END,
    EXISTS (SELECT FROM pg_stat_activity
            WHERE backend_type = 'checkpointer' AND wait_event IN ('CheckpointerMain', 'CheckpointWriteDelay'))
FROM pg_is_in_recovery() AS standby"""
# A standby that has come back may leave its earlier sender behind for a while. That one has had no reply since.
_SENDERS = """
SELECT left(pg_walfile_name(pg_current_wal_insert_lsn()), 8), pg_current_wal_flush_lsn() - '0/0',
    lower(application_name COLLATE "C"), state, sync_priority > 0, flush_lsn - '0/0', replay_lsn - '0/0',
    EXISTS (SELECT FROM pg_stat_replication AS later WHERE later.application_name = sender.application_name
            AND later.backend_start > greatest(sender.backend_start, sender.reply_time))
FROM (SELECT) AS always LEFT JOIN pg_stat_replication AS sender ON state <> 'backup' ORDER BY backend_start"""
_END_OTHER_WRITERS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE application_name = $1 AND usename = session_user AND pid <> pg_backend_pid()"""


def read(link: NodeLink) -> Synchrony:
    answer = queries.try_to_ask(link, _read)
    if isinstance(answer, NodeError):
        raise answer
    return answer


def _read(link: NodeLink) -> Synchrony:
    ((user, superuser, alterable),) = link.query(_ROLE)
    if superuser != "on":
        raise Refused(f'does not let the role "{user}" change its settings, since that is no superuser', "42501")
    in_files = [text or "" for (text,) in link.query(_IN_FILES)]
    ((standby, system, setting, level, source, loaded),) = link.query(_NODE)
    found = Synchrony(
        standby == "t",
        system or "",
        setting=setting or "",
        in_file=in_files[-1] if in_files else "",
        operators=_has_operators(setting or "", in_files),
        forbidden="has allow_alter_system = off" if alterable == "off" else "",
        waits=level not in ("off", "local"),
        loaded=loaded == "t",
    )
    if not found.in_recovery:
        return _with_senders(found, link, level == "remote_apply")
    try:
        return replace(found, name=conninfo.parse(source or "").get("application_name", ""))
    except UserError as error:
        raise Refused(f"has a primary_conninfo that cannot be read: {error}") from None


def _has_operators(setting: str, in_files: list[str]) -> bool:
    """The last entry in the files counts, or the one that would if ours were gone."""
    theirs = [text for text in in_files if not standby_names.is_ours(text)]
    return any(map(standby_names.is_operators, [setting, *theirs[-1:]]))


def _with_senders(found: Synchrony, link: NodeLink, applied: bool) -> Synchrony:
    """After the setting and the checkpointer were looked at, so that the position is no older than they are."""
    rows = link.query(_SENDERS)
    confirmed, confirming, live = {}, set(), []
    for _, _, name, state, listed, flushed, replayed, superseded in rows:
        if name is None:
            continue
        if listed == "t":
            confirming.add(name)
        if superseded == "f":
            live.append(name)
            if state in ("streaming", "stopping") and (reached := replayed if applied else flushed):
                confirmed[name] = int(reached)
    twins = frozenset(name for name in live if live.count(name) > 1)
    found = replace(found, timeline=int(rows[0][0] or "0", 16), position=int(rows[0][1] or 0))
    return replace(found, confirmed=confirmed, confirming=frozenset(confirming), twins=twins)


def change(cluster: ClusterContext, node: int, expected: str, setting: str) -> None:
    """A member that has lost the lead, or a query that we gave up on, must not undo a later change.

    So each writer first ends the sessions of all others, and then makes sure that the setting is the one it knew.
    """
    _require_stored(cluster)
    with NodeConnection(cluster, node, NodeLogin.for_changes(cluster.settings, node)) as session:
        session.query("SELECT set_config('application_name', $1, false)", _WRITER)
        if not wait_for(lambda: not session.query(_END_OTHER_WRITERS, _WRITER), time.monotonic() + _PATIENCE):
            raise Refused("is still busy with an earlier change of synchronous_standby_names")
        if (session.query(_IN_FILES) or [("",)])[-1][0] != expected:
            raise Refused("has had its synchronous_standby_names changed meanwhile")
        if setting != expected:
            value = f"E{conninfo.literal(setting)}" if setting else "DEFAULT"
            session.query(f"ALTER SYSTEM SET synchronous_standby_names = {value}")
        session.query("SELECT pg_reload_conf()")

        def loaded() -> bool:
            now = session.value("SHOW synchronous_standby_names") or ""
            return now == setting if setting else not standby_names.is_ours(now)

        if not wait_for(loaded, time.monotonic() + _PATIENCE):
            raise Refused("has not loaded its new synchronous_standby_names; its log may say why")


def _require_stored(cluster: ClusterContext) -> None:
    """With no other members, work_dir is the only store, and a failure to write there is merely logged."""
    stored = None if cluster.settings.use_watchdog else cluster.store.read_cluster_state(cluster.settings)
    state = cluster.state
    if stored and stored.confirmations and not (state.confirmations and state.synchronous <= stored.synchronous):
        raise Refused(f"keeps its setting, because the new state could not be saved in {cluster.store.state_path}")

"""Pgpool's online recovery: scripts on the primary's host, run through the pgpool_recovery extension."""

import logging
import re

from greenpool.auth.node_login import NodeLogin
from greenpool.cluster.context import ClusterContext
from greenpool.cluster.model.observation import NodeError, Refused
from greenpool.cluster.nodes.connections import NodeConnection
from greenpool.config import Backend
from greenpool.errors import UserError

# The extension puts its arguments between double quotes and hands the line to a shell.
_BREAKS_OUT = re.compile(r'["$`\\]')
_FIRST_STAGE = "SELECT pgpool_recovery($1::text, $2::text, $3::text, $4::text, $5::integer, $6::text, $7::text)"
_SCHEMA = """SELECT set_config('search_path', extnamespace::regnamespace::text, false)
    FROM pg_extension WHERE extname = 'pgpool_recovery'"""


def rebuild(cluster: ClusterContext, node: int) -> None:
    """Copy the primary to a detached node and start it there. The caller waits for it, and attaches it."""
    settings, source = cluster.settings, _source(cluster, node)
    target, script = settings.backends[node], settings.recovery_1st_stage_command
    for value in (script, _host(source), _host(target), target.data_directory):
        if _BREAKS_OUT.search(value):
            raise UserError(f"pgpool_recovery cannot safely pass {value!r} to a shell: avoid quotes, $ and backslashes")
    cluster.events.tell(f"recovering {cluster.name(node)} from node {source.id}")
    if script and node in cluster.state.fenced:
        text = f"node {node} has been a primary, and {script} may discard commits that only it has"
        cluster.events.tell(text, logging.WARNING, f"`greenpool rejoin {node}` counts them first, and keeps their WAL.")
    step, login = "the login", NodeLogin.for_changes(settings, source.id)
    try:
        with NodeConnection(cluster, source.id, login) as session:
            if not session.query(_SCHEMA):  # older installations loaded its functions from a file
                session.query("SET search_path = public")
            step, place = f"the script {script}", (_host(target), target.data_directory)
            if script:
                session.query(_FIRST_STAGE, script, *place, source.port, node, target.port, _host(source), timeout=None)
            step = "the script pgpool_remote_start"
            session.query("SELECT pgpool_remote_start($1::text, $2::text)", *place, timeout=None)
    except NodeError as error:
        advice = f"Its output is in the log of node {source.id}." if step != "the login" else "Check recovery_user."
        if isinstance(error, Refused) and error.sqlstate == "42883":
            advice = f'Run CREATE EXTENSION pgpool_recovery in the database "{login.database}".'
        text = f"the recovery of node {node} failed at {step}: node {source.id} {error}. {advice}"
        cluster.events.tell(text, logging.ERROR)
        raise UserError(text) from None


def _source(cluster: ClusterContext, node: int) -> Backend:
    state = cluster.state
    if cluster.settings.backend_clustering_mode != "streaming_replication":
        raise UserError("online recovery needs backend_clustering_mode = streaming_replication")
    if node in state.attached:
        raise UserError(f"node {node} is attached; only a detached node can be recovered")
    if state.primary is None or state.pending:
        raise UserError("there is no primary to recover from, or it is being changed")
    return cluster.settings.backends[state.primary]


def _host(backend: Backend) -> str:
    return "localhost" if backend.host.startswith("/") else backend.host

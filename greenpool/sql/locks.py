"""The question of who waits for a lock on a server, and behind whom. Any role that may log in can ask it."""

PARAMETERS = {
    "application_name": "greenpool",
    "search_path": "pg_catalog",
    "statement_timeout": "2s",
    "default_transaction_isolation": "read committed",
    "jit": "off",
}

# A row for each backend that waits for a lock, blocks one that does, or is in the array $1. Each waiter in a queue is
# blocked by all before it, so the lists are cut short; the first in the queue still names the holder.
# A parallel worker's wait counts as its leader's. Servers before 14 have no waitstart.
BACKENDS = """
WITH waiting AS (
    SELECT DISTINCT ON (1) coalesce(leader_pid, pid) AS pid, locktype, mode,
        (to_jsonb(locks) ->> 'waitstart')::timestamptz AS since
    FROM pg_locks AS locks LEFT JOIN pg_stat_activity USING (pid) WHERE NOT granted ORDER BY 1
), blocked AS MATERIALIZED (
    SELECT *, (pg_blocking_pids(pid))[1:20] AS blockers FROM (SELECT * FROM waiting ORDER BY since LIMIT 500) AS first
)
SELECT pid, locktype, mode, array_to_string(blockers, ','), extract(epoch FROM clock_timestamp() - since),
    usename, datname, application_name, host(client_addr), client_port, state, backend_type, wait_event,
    extract(epoch FROM clock_timestamp() - state_change), extract(epoch FROM clock_timestamp() - xact_start), query
FROM blocked FULL JOIN pg_stat_activity USING (pid)
WHERE locktype IS NOT NULL OR pid IN (SELECT unnest(blockers) FROM blocked) OR pid = ANY ($1::int[])"""


def as_array(pids: list[int]) -> str:
    return f"{{{','.join(map(str, pids))}}}"

"""PostgreSQL's own programs, with balancing on."""

import pytest

from tests.support.modes import both_pool_modes, session_mode_when_long
from tests.support.observe import tool

BALANCES = (
    "SELECT (SELECT sum(abalance) FROM pgbench_accounts), (SELECT sum(bbalance) FROM pgbench_branches), "
    "sum(delta), count(*) FROM pgbench_history"
)
TABLES = "".join(
    f"CREATE TABLE t{n} (i serial PRIMARY KEY, s text); INSERT INTO t{n} (s) SELECT md5(i::text) "
    "FROM generate_series(1, 2000) i;"
    for n in range(6)
)


@pytest.fixture
def instance(shared_proxy, pool_mode):
    return shared_proxy(pool_mode=pool_mode, default_pool_size=3, backend_weight0=0)


@session_mode_when_long
def test_pgbench_in_three_protocols(instance, cluster, database):
    tool("pgbench", instance, "-i", "-q", database)
    cluster.catch_up()
    for protocol in ("simple", "extended", "prepared"):
        # When preparing, pgbench blocks its whole thread, so each client needs a thread of its own.
        for script in ("tpcb-like", "select-only"):
            output = tool("pgbench", instance, "-n", "-c5", "-j5", "-t30", "-M", protocol, "-b", script, database)
            assert "actually processed: 150/150" in output
    accounts, branches, history, count = cluster.primary.psql(BALANCES, database).split("|")
    assert (accounts, branches, count) == (history, history, "450")


@session_mode_when_long
def test_parallel_dump_and_restore(instance, cluster, make_database, tmp_path):
    source, copy = make_database(TABLES + "SELECT lo_from_bytea(4242, 'a large object')"), make_database()
    for attempt in range(3):
        tool("pg_dump", instance, "-j2", "-Fd", "-f", tmp_path / str(attempt), source)
    tool("pg_restore", instance, "-j2", "--exit-on-error", "-d", copy, tmp_path / "2")

    def contents(database):
        # The key on the \restrict lines is random.
        return [line for line in tool("pg_dump", cluster.primary, database).splitlines() if "restrict " not in line]

    assert contents(copy) == contents(source)


@session_mode_when_long
def test_base_backup(proxy, make_cluster, tmp_path, pool_mode):
    instance = proxy(make_cluster(), pool_mode=pool_mode, backend_weight0=0)
    tool("pg_basebackup", instance, "-D", tmp_path / "backup", "--checkpoint=fast", "--no-sync")
    assert "BACKUP FROM: primary" in (tmp_path / "backup" / "backup_label").read_text()
    assert any((tmp_path / "backup" / "pg_wal").glob("0*"))


@both_pool_modes
@pytest.mark.parametrize("kind", ["true", "database"])
def test_replication_connections_reach_the_primary(instance, cluster, connect, kind):
    client = connect(instance, replication=kind)
    assert client.query("IDENTIFY_SYSTEM")[0][3] == ("postgres" if kind == "database" else None)
    assert client.value("SHOW port") == str(cluster.primary.port)

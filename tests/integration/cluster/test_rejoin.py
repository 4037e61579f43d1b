"""`greenpool rejoin`: each way to make a standby, and all that it must refuse to destroy."""

import hashlib
import json
import os
import shutil
from pathlib import Path

from greenpool.lab.servers.postgres import PostgresServer, bin_directory
from tests.integration.cluster.helpers import BUILTIN, await_primary, await_serving, call, in_recovery, rejoin, states
from tests.support import wait_until
from tests.support.marks import long, needs_root


def fail_over(cluster, proxy, stray="INSERT INTO t VALUES ('stray')", **parameters):
    """Node 0 is dead. It had run `stray`, which node 1, now the primary, never got."""
    old, new = cluster.servers[:2]
    old.psql("CREATE TABLE IF NOT EXISTS t (word text); INSERT INTO t VALUES ('shared')")
    cluster.catch_up()
    instance = proxy(cluster, **BUILTIN, **parameters)
    new.psql("ALTER SYSTEM SET primary_conninfo = ''")
    new.psql("SELECT pg_reload_conf()")
    wait_until(lambda: old.psql("SELECT count(*) FROM pg_stat_replication") == "0")
    old.psql(stray)
    old.kill()
    await_primary(instance, 1)
    new.psql("INSERT INTO t VALUES ('new')")
    return instance


def assert_follows(instance, cluster, done, method):
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["method"] == method
    standby, primary = cluster.servers
    assert in_recovery(standby)
    assert standby.psql("SELECT string_agg(word, ' ' ORDER BY word) FROM t") == "new shared"
    assert primary.psql("SELECT application_name FROM pg_stat_replication") == "node0"
    await_serving(instance, 0, 1)


def digest(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file() and "pg_wal" not in path.parts)
    return hashlib.sha256(b"".join(os.fsencode(path) + path.read_bytes() for path in files)).hexdigest()


def test_a_crashed_primary_is_rewound_and_keeps_its_own_configuration(make_cluster, proxy):
    cluster = make_cluster(wal_keep_size=0, work_mem="1MB")
    cluster.primary.configure(work_mem="7MB")
    cluster.primary.psql("ALTER SYSTEM SET temp_buffers = '9MB'")
    instance = fail_over(cluster, proxy)
    old, before = cluster.primary, digest(cluster.primary.data)
    refused, foreseen = rejoin(instance, cluster, 0), rejoin(instance, cluster, 0, "--dry-run", "--json")
    assert (refused.returncode, foreseen.returncode) == (1, 0)
    assert "with 1 commit (the last at 2" in refused.stderr and "--accept-loss" in refused.stderr
    assert "cannot be kept in" in rejoin(instance, cluster, 0, "--accept-loss", "--keep-wal-in", str(old.data)).stderr
    assert digest(old.data) == before and not list(old.directory.glob("*discarded*"))

    done = rejoin(instance, cluster, 0, "--json", "--slot", "for_node0", "--accept-loss")
    assert_follows(instance, cluster, done, "rewind")
    discarded = json.loads(done.stdout)["discarded"]
    assert json.loads(foreseen.stdout)["discarded"] == {**discarded, "kept_in": None}
    assert (discarded["commits"], discarded["exact"]) == (1, True) and 0 < discarded["wal_bytes"] < 20_000
    (segment,) = Path(discarded["kept_in"]).iterdir()
    assert b"stray" in segment.read_bytes()
    assert "kB" in done.stderr
    assert cluster.primary.psql("SELECT current_setting('work_mem'), current_setting('temp_buffers')") == "7MB|9MB"
    assert cluster.standby.psql("SELECT slot_name, active FROM pg_replication_slots") == "for_node0|t"
    assert {path.stat().st_uid for path in cluster.primary.data.iterdir()} == {cluster.primary.data.stat().st_uid}
    assert not list(cluster.primary.directory.glob("*rejoin*"))


def test_what_cannot_be_rewound_is_copied_with_its_linked_folders(make_cluster, proxy):
    cluster = make_cluster(wal_log_hints=False)
    old, new = cluster.servers
    instance = fail_over(cluster, proxy)
    old.run("mv", old.data / "pg_wal", old.directory / "wal")
    old.run("ln", "-s", old.directory / "wal", old.data / "pg_wal")
    new.run("mkdir", new.directory / "space")
    new.psql(f"CREATE TABLESPACE space LOCATION '{new.directory}/space'")
    new.psql("ALTER TABLE t SET TABLESPACE space")
    oid = new.psql("SELECT oid FROM pg_tablespace WHERE spcname = 'space'")

    assert "on this host holds other files" in rejoin(instance, cluster, 0).stderr
    old.run("ln", "-s", new.directory / "space", old.data / "pg_tblspc" / oid)
    assert "is the primary's own" in rejoin(instance, cluster, 0).stderr
    old.run("mkdir", old.directory / "space")
    old.run("ln", "-sfn", old.directory / "space", old.data / "pg_tblspc" / oid)

    done = rejoin(instance, cluster, 0, "--json", "--keep-old", "--accept-loss")
    assert_follows(instance, cluster, done, "copy")
    assert "wal_log_hints" in done.stderr
    assert (old.data / "pg_wal").resolve() == old.directory / "wal"
    assert (old.data / "pg_tblspc" / oid).resolve() == old.directory / "space"
    (kept,) = old.directory.glob("data.rejoin-old-*")
    assert (kept / "global/pg_control").exists()
    assert not (kept / "rejoin_needs_copy").exists(), "pg_rewind had changed nothing"
    assert str(kept) in done.stderr


@long
def test_an_empty_folder_is_filled_and_a_stopped_standby_is_only_started(make_cluster, proxy):
    cluster = make_cluster()
    instance = fail_over(cluster, proxy)
    old = cluster.primary
    shutil.rmtree(old.data)
    done = rejoin(instance, cluster, 0, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    old.directory, directory = cluster.standby.directory, old.directory  # it has the primary's socket folder now
    try:
        assert_follows(instance, cluster, done, "copy")
        assert "is in service" in rejoin(instance, cluster, 0).stderr
        call(instance, "detach", 0)
        assert_follows(instance, cluster, rejoin(instance, cluster, 0, "--json"), "follow")
    finally:
        old.directory = directory


def test_a_standby_that_followed_the_old_primary_too_far_is_rewound_without_greenpool(make_cluster, proxy):
    cluster = make_cluster(2)
    old, new, stray = cluster.servers
    old.psql("CREATE TABLE t (i int)")
    cluster.catch_up()
    new.promote()
    old.psql("INSERT INTO t VALUES (1)")
    wait_until(lambda: stray.psql("SELECT count(*) FROM t") == "1")
    source = f"host={new.host} port={new.port} password='s3cret word'"
    options = ("--pgdata", str(stray.data), "--conninfo", source, "--log", str(stray.log_file))
    command = proxy(cluster, start=False).command
    assert "with 1 commit" in command("rejoin", *options).stderr
    assert stray.psql("SELECT count(*) FROM t") == "1", "it was not even stopped"
    done = command("rejoin", *options, "--accept-loss")
    assert "that WAL is kept in" in done.stdout
    assert done.returncode == 0, done.stderr
    assert "pg_rewind" in done.stdout
    assert "s3cret" not in done.stdout + done.stderr
    assert stray.psql("SELECT count(*) FROM t") == "0"


def test_nothing_is_touched_that_could_not_be_replaced(make_cluster, proxy):
    cluster = make_cluster()
    old, new = cluster.servers
    instance = fail_over(cluster, proxy)
    before = digest(old.data)

    def refusal(number, *options):
        done = rejoin(instance, cluster, number, *options)
        assert done.returncode == 1
        assert "Traceback" not in done.stderr
        return done.stderr

    assert "node 1 is the primary" in refusal(1)
    assert "may be the one in use" in refusal(0, "--pgdata", str(new.data))
    assert "is not a data folder" in refusal(0, "--pgdata", str(old.directory))
    assert "cannot be used" in refusal(0, "--conninfo", "user=nobody_at_all")
    assert "no name=value" in refusal(0, "--conninfo", "password='unended")
    with PostgresServer() as other:
        other.run(bin_directory() / "initdb", "--no-sync", other.data)
        assert "holds another database" in refusal(0, "--pgdata", str(other.data))

    new.hba.append("host replication all all reject")
    new.configure()
    assert "rejects replication connection" in refusal(0)
    new.hba.pop()
    new.configure()

    programs = old.directory / "bin"
    programs.mkdir()
    for program in bin_directory().iterdir():
        (programs / program.name).symlink_to(program)
    (programs / "pg_basebackup").unlink()
    (programs / "pg_basebackup").write_text('#!/bin/sh\nmkdir "$3"; echo half >"$3/x"; echo "disk on fire"; exit 1\n')
    (programs / "pg_basebackup").chmod(0o755)
    said = refusal(0, "--method", "copy", "--bindir", str(programs), "--accept-loss")
    assert "disk on fire" in said
    assert "Nothing was removed" in said

    assert digest(old.data) == before
    assert not list(old.directory.glob("*rejoin*"))
    assert not in_recovery(new)
    assert states(instance) == ["down", "up"]


@long
@needs_root  # to shut the server's account out of a folder
def test_a_run_that_was_killed_is_finished_by_the_next(make_cluster, proxy):
    """Also with no room beside the folder, as when it is a mount point."""
    cluster = make_cluster()
    old = cluster.primary
    instance = fail_over(cluster, proxy)
    own = (old.data / "postgresql.conf").read_text()
    old.run("mkdir", old.directory / "data.rejoin-conf")
    old.run("cp", old.data / "postgresql.conf", old.data / "pg_hba.conf", old.directory / "data.rejoin-conf")
    old.write("postgresql.conf", "port = 1\n")
    shutil.rmtree(old.data / "global")
    assert_follows(instance, cluster, rejoin(instance, cluster, 0, "--json"), "copy")
    assert (old.data / "postgresql.conf").read_text() == own

    call(instance, "detach", 0)
    old.stop()  # while it can still remove its socket's lock file
    os.chown(old.directory, 0, 0)
    old.directory.chmod(0o755)
    try:
        start = f"chown {old.owner.pw_uid} {old.directory}; runuser -u {old.owner.pw_name} -- "
        start += f"{bin_directory()}/pg_ctl -D {old.data} -l {old.log_file} start"
        done = rejoin(instance, cluster, 0, "--json", "--method", "copy", "--start-command", start)
    finally:
        os.chown(old.directory, old.owner.pw_uid, old.owner.pw_gid)
    assert_follows(instance, cluster, done, "copy")
    assert f"{old.data}/.rejoin-new" in done.stderr
    assert not list(old.data.glob(".rejoin*"))

"""Online recovery through the pgpool_recovery extension, with the sample scripts."""

import shutil

import pytest

from greenpool.errors import UserError
from greenpool.lab.servers.postgres import bin_directory
from tests.integration.cluster.helpers import CHECKS, SAMPLES, await_serving, await_states, call, in_recovery, states
from tests.support import wait_until
from tests.support.marks import LACKS, long
from tests.support.pcp import needs_tools, pcp, pcp_files

RECOVERY = {**CHECKS, "recovery_user": "postgres", "recovery_1st_stage_command": "recovery_1st_stage"}


def install(server):
    for name in ("recovery_1st_stage", "pgpool_remote_start"):
        text = (SAMPLES / name).read_text().replace("set -eu", f"set -eu; PG_BIN={bin_directory()}", 1)
        server.write(name, text, 0o700)


@needs_tools
@pytest.mark.skipif(not list(bin_directory().glob("../lib/pgpool-recovery.so")), reason=LACKS["Debian's server"])
def test_pcp_recovery_node_rebuilds_and_attaches_a_node(make_cluster, proxy):
    cluster = make_cluster()
    primary, standby = cluster.servers
    instance = proxy(cluster, pcp_files(), **RECOVERY)
    with pytest.raises(UserError, match="only a detached node"):
        call(instance, "recover", 1)
    standby.kill()
    await_states(instance, "up", "down")
    with pytest.raises(UserError, match="CREATE EXTENSION pgpool_recovery"):
        call(instance, "recover", 1)
    primary.psql("CREATE EXTENSION pgpool_recovery; CREATE TABLE t AS SELECT 1")
    primary.write("recovery_1st_stage", "#!/bin/sh\nexit 1\n", 0o700)
    with pytest.raises(UserError, match="failed at the script recovery_1st_stage"):
        call(instance, "recover", 1)
    instance.reload(backend_data_directory1="/x/$(id)")
    with pytest.raises(UserError, match="cannot safely pass"):
        call(instance, "recover", 1)
    assert states(instance) == ["up", "down"]

    instance.reload(backend_data_directory1=standby.data)
    install(primary)
    shutil.rmtree(standby.data / "base")
    assert "Command Successful" in pcp(instance, "recovery_node", "-n", 1)
    await_serving(instance, 1)
    assert standby.psql("SELECT count(*) FROM t") == "1"
    assert primary.psql("SELECT application_name FROM pg_stat_replication") == "node1"
    assert (standby.directory / "data.old/PG_VERSION").exists()


@long
def test_the_sample_scripts_reach_another_host_with_their_words_intact(make_cluster):
    cluster = make_cluster()
    primary, standby = cluster.servers
    install(primary)
    standby.stop()
    folder = standby.directory / "it's a folder"
    standby.data = standby.data.rename(folder)
    (folder / "postmaster.opts").unlink()
    primary.write("ssh", '#!/bin/sh\nfor command; do :; done\nexec sh -c "$command"\n', 0o700)
    there = ("env", f"PATH={primary.data}:/usr/bin:/bin")
    first_stage = (primary.data, "far.test", folder, primary.port, 1, standby.port, primary.host)
    primary.run(*there, primary.data / "recovery_1st_stage", *first_stage)
    primary.run(*there, primary.data / "pgpool_remote_start", "far.test", folder)
    assert in_recovery(standby)
    wait_until(lambda: primary.psql("SELECT application_name FROM pg_stat_replication") == "node1")


def test_the_sample_script_refuses_a_loss_and_never_removes_old_data(make_cluster):
    cluster = make_cluster()
    old, new = cluster.servers
    install(new)
    new.promote()
    old.psql("CREATE TABLE stray ()")
    first_stage = (new.data / "recovery_1st_stage", new.data, old.host, old.data, new.port, 0, old.port, new.host)
    with pytest.raises(UserError, match=r"has 1 commit\(s\) after .*accept_loss"):
        new.run(*first_stage)
    assert old.psql("SELECT count(*) FROM stray") == "0"

    old.write("accept_loss", "")
    for _ in range(2):  # as a standby of the primary it has nothing to lose
        new.run(*first_stage)
        new.run(new.data / "pgpool_remote_start", old.host, old.data)
        assert in_recovery(old)
    kept = sorted((folder / "accept_loss").exists() for folder in old.directory.glob("data.old*"))
    assert kept == [False, True]

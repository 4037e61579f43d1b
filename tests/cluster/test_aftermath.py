"""What a killed rejoin, a detached primary or a second failure leaves behind, and the operator's ways on from it."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from greenpool.cluster.rejoin.replacement import fingerprint
from greenpool.lab.postgres import bin_directory
from tests.cluster.helpers import rejoin
from tests.cluster.test_rejoin import assert_follows, fail_over
from tests.support import wait_until
from tests.support.marks import long


def kill_a_rejoin(instance, cluster):
    """It dies in pg_rewind, which has overwritten a configuration file by then."""
    old = cluster.primary
    programs = old.directory / "bin"
    programs.mkdir()
    for program in bin_directory().iterdir():
        if program.name != "pg_rewind":
            (programs / program.name).symlink_to(program)
    script = f"echo 'port = 1' >{old.data}/postgresql.conf; touch {programs}/../begun; exec sleep 60"
    (programs / "pg_rewind").write_text(f"#!/bin/sh\necho $$ >{old.directory}/pid; {script}\n")
    (programs / "pg_rewind").chmod(0o755)
    words = instance.command_line("rejoin", "0", "--accept-loss", "--bindir", str(programs))
    with subprocess.Popen(words, env=instance.environment, stderr=subprocess.DEVNULL) as run:
        wait_until((old.directory / "begun").exists, "pg_rewind to begin")
        run.kill()
    os.kill(int((old.directory / "pid").read_text()), signal.SIGKILL)


@long
def test_a_killed_rejoin_is_finished_with_no_second_question(make_cluster, proxy):
    cluster = make_cluster()
    instance = fail_over(cluster, proxy)
    own = (cluster.primary.data / "postgresql.conf").read_text()
    kill_a_rejoin(instance, cluster)
    assert_follows(instance, cluster, rejoin(instance, cluster, 0, "--json"), "copy")
    assert (cluster.primary.data / "postgresql.conf").read_text() == own


@long
@pytest.mark.parametrize(
    "leftover",
    [
        "data.rejoin-conf/fingerprints",
        "data.rejoin-conf/pg_ident.conf",  # the first release noted no fingerprint
        "data/rejoin_needs_copy",
    ],
)
def test_what_a_killed_rejoin_left_does_not_vouch_for_later_data(make_cluster, proxy, leftover):
    cluster = make_cluster()
    old = cluster.primary
    old.run("mkdir", old.directory / "data.rejoin-conf")
    old.run("touch", old.directory / leftover, old.directory / "data.rejoin-conf/postgresql.conf")
    (old.directory / leftover).write_text(fingerprint(old.data))
    if leftover.startswith("data/"):
        shutil.rmtree(old.directory / "data.rejoin-conf")
    old.psql("CHECKPOINT")
    instance = fail_over(cluster, proxy)
    own = (old.data / "postgresql.conf").read_text()
    refused = rejoin(instance, cluster, 0)
    assert refused.returncode == 1 and "with 1 commit" in refused.stderr
    done = rejoin(instance, cluster, 0, "--json", "--accept-loss")
    assert_follows(instance, cluster, done, "copy")
    assert any(
        b"stray" in path.read_bytes() for path in Path(json.loads(done.stdout)["discarded"]["kept_in"]).iterdir()
    )
    assert (old.data / "postgresql.conf").read_text() == own and not (old.directory / "data.rejoin-conf").exists()

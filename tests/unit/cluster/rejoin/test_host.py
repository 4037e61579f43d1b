"""How a server is started on each kind of host, and the lock on its folder."""

import os
import shutil

import pytest

from greenpool.cluster.rejoin.lock import is_locked, locked
from greenpool.cluster.rejoin.service import launch_of
from greenpool.cluster.rejoin.wal_copy import WalCopy
from greenpool.errors import UserError

PLAIN = '/usr/local/pgsql/bin/postgres "-D" "/srv/data"'
DEBIAN = (
    '/usr/lib/postgresql/15/bin/postgres "-D" "/var/lib/postgresql/15/main" '
    '"-c" "config_file=/etc/postgresql/15/main/postgresql.conf"'
)
SYSTEMD, POLKIT, LOG = "run/systemd/system/x", "usr/lib/polkit-1/polkitd", "var/log/postgresql/postgresql-15-main.log"


def launch(root, options, *files, command="", cgroup="0::/"):
    for name, text in {"data/postmaster.opts": options, "proc/self/cgroup": cgroup, **dict.fromkeys(files, "")}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return launch_of(root / "data", command, root)


def test_debian_servers_are_started_in_their_own_unit(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: 105)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    assert launch(tmp_path, DEBIAN).command == "pg_ctlcluster 15 main start"
    with pytest.raises(UserError, match="install the package polkitd"):
        launch(tmp_path, DEBIAN, SYSTEMD)
    found = launch(tmp_path, DEBIAN, POLKIT, LOG, cgroup="0::/system.slice/greenpool.service")
    assert (found.command, found.log) == (
        "systemctl --no-ask-password restart postgresql@15-main.service",
        tmp_path / LOG,
    )


def test_no_server_is_started_that_would_end_with_greenpool(tmp_path):
    assert launch(tmp_path, PLAIN).command == ""
    with pytest.raises(UserError, match=r"would end with greenpool\.service: set auto_rejoin_start_command"):
        launch(tmp_path, PLAIN, SYSTEMD, cgroup="0::/system.slice/greenpool.service")
    assert launch(tmp_path, PLAIN, command="mine", cgroup="0::/system.slice/greenpool.service").command == "mine"


def test_a_folder_has_one_rejoin_at_a_time(tmp_path):
    with locked(tmp_path):
        assert is_locked(tmp_path)
        with pytest.raises(UserError, match="another rejoin is at work"), locked(tmp_path):
            pytest.fail("it was locked twice")
    assert not is_locked(tmp_path)


def test_the_same_wal_is_kept_once(tmp_path):
    segment = tmp_path / "segment"
    paths = []
    for number, text in enumerate(("same", "same", "more")):
        segment.write_text(text)
        copy = WalCopy(tmp_path / "data", tmp_path, None)
        copy.path = copy.path.with_name(f"{copy.path.name}{number}")
        copy.make([segment])
        paths.append(copy.path)
        assert (copy.path / "segment").read_text() == text
    assert paths[0] == paths[1] != paths[2]

"""Where state is kept, whose files are believed, and when the watchdog needs a key."""

import os
from pathlib import Path

import pytest

from greenpool.cli.main import main
from greenpool.config import state_migration, work_dir
from greenpool.config.state_migration import has_old_state, prepare_work_dir
from greenpool.errors import UserError
from tests.support.marks import needs_root

STRANGER = 54321
WATCHDOG = "use_watchdog = on\nhostname0 = localhost\nwd_port0 = 9000\nwd_port1 = 9001\n"
OWN = ["greenpool_cluster.9999.json", "greenpool_patroni.9999", "greenpool_watchdog.9000"]


@pytest.fixture(autouse=True)
def member_number(tmp_path):
    (tmp_path / "pgpool_node_id").write_text("0")


@pytest.fixture
def old(tmp_path, monkeypatch):
    """Stands for /tmp."""
    (folder := tmp_path / "tmp").mkdir()
    folder.chmod(0o1777)
    monkeypatch.setattr(state_migration, "OLD_FOLDER", folder)
    return folder


@pytest.fixture
def new(tmp_path, monkeypatch):
    (tmp_path / "state/greenpool").mkdir(parents=True)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state/greenpool"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(work_dir, "SYSTEM_FOLDER", tmp_path / "var/greenpool")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    for name in ("home", "var"):
        (tmp_path / name).mkdir()
    return tmp_path / "home"


def texts(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@needs_root
def test_the_default_is_the_systems_folder_for_its_owner_and_one_at_home_for_others(home, monkeypatch):
    system, personal = work_dir.SYSTEM_FOLDER, home / ".local/state/greenpool"
    assert work_dir.default_folder() == system
    system.mkdir()
    os.chown(system, STRANGER, -1)
    assert work_dir.default_folder() == personal
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: STRANGER)
        assert work_dir.default_folder() == system
    os.chown(system, 0, -1)
    personal.mkdir(parents=True)
    assert work_dir.default_folder() == personal, "state that is in use does not move"
    os.chown(personal, STRANGER, -1)
    assert work_dir.default_folder() != personal, "as under sudo, which may keep HOME"


def test_the_default_folder_is_made_private_and_a_named_one_is_left_alone(read, old, home, tmp_path):
    (old / OWN[0]).write_text("saved")
    assert prepare_work_dir(read("work_dir = 'absent'")) == []
    assert not (tmp_path / "absent").exists() and (old / OWN[0]).exists()
    for text in ("", "work_dir = ''"):
        config = read(text)
        prepare_work_dir(config)
        assert config.settings.work_dir.stat().st_mode & 0o777 == 0o700
        assert texts(config.settings.work_dir) == {OWN[0]: "saved"}


def test_a_default_folder_that_cannot_be_made_is_an_error_and_nothing_moves(read, old, home):
    (old / OWN[0]).write_text("saved")
    work_dir.SYSTEM_FOLDER.write_text("in the way")
    with pytest.raises(UserError, match=r"cannot keep its state in .*Set work_dir"):
        prepare_work_dir(read(""))
    assert texts(old) == {OWN[0]: "saved"}


def test_old_state_moves_once_and_other_instances_files_stay(read, old, new):
    ours, others = {name: name for name in (*OWN, "pgpool_status")}, {"greenpool_cluster.5433.json": "another's"}
    for name, text in (ours | others).items():
        (old / name).write_text(text)
    config = read(WATCHDOG)
    assert has_old_state(config)
    assert len(prepare_work_dir(config)) == len(ours)
    assert (texts(new), texts(old)) == (ours, others | {"pgpool_status": "pgpool_status"})
    assert not has_old_state(config)

    for name in ("pgpool_status", OWN[2]):  # the documented ways to start afresh
        (new / name).unlink()
    assert prepare_work_dir(config) == []
    assert sorted(texts(new)) == OWN[:2]


@pytest.mark.parametrize("later", ["old", "new"])
def test_of_two_copies_the_later_one_counts(read, old, new, later):
    for name, folder in (("old", old), ("new", new)):
        (folder / OWN[0]).write_text(name)
        os.utime(folder / OWN[0], (1000, 2000 if name == later else 1000))
    prepare_work_dir(read(""))
    assert (texts(new), texts(old)) == ({OWN[0]: later}, {})


def foreign(path, _source):
    path.write_text("down\n")
    os.chown(path, STRANGER, -1)


def writable(path, _source):
    path.write_text("down\n")
    path.chmod(0o666)


@pytest.mark.parametrize("name", [*OWN, "pgpool_status"])
@pytest.mark.parametrize(
    "plant",
    [
        pytest.param(foreign, marks=needs_root),
        writable,
        Path.symlink_to,
        Path.hardlink_to,
        lambda path, _source: os.mkfifo(path),
        lambda path, _source: path.mkdir(),
    ],
)
def test_a_file_that_another_user_may_have_planted_is_not_taken_over(read, old, new, tmp_path, name, plant):
    (source := tmp_path / "source").write_text("down\n")
    plant(old / name, source)
    config = read(WATCHDOG)
    assert not has_old_state(config)
    (report,) = prepare_work_dir(config)
    assert report.startswith(f"{old / name} is not taken over")
    assert texts(new) == {} and os.path.lexists(old / name)


def test_a_work_dir_that_all_can_write_to_gets_a_warning_and_no_votes(read, refusal, old):
    (warning,) = read(f"work_dir = '{old}'").warnings
    assert "every user can write to" in warning
    assert "the watchdog cannot keep its vote there" in refusal(f"{WATCHDOG}logdir = '{old}'")


@pytest.mark.parametrize("host", ["localhost", "LocalHost", "127.0.0.1", "127.8.9.1", "::1", "::ffff:127.0.0.1", ""])
def test_members_on_loopback_need_no_key(read, host):
    assert len(read(f"{WATCHDOG}hostname1 = '{host}'").settings.members) == 2


@pytest.mark.parametrize(
    "line",
    [
        "hostname1 = '192.0.2.1'",
        "hostname1 = '2001:db8::1'",
        "hostname1 = 'localhost.example.test'",
        "hostname1 = 'b'\nwd_witness1 = on",
        "hostname1 = 'b'\nwd_authkey = ' '",
        "heartbeat_hostname1 = '192.0.2.1'\nheartbeat_port1 = 9694",
        "wd_listen_address = '*'",
    ],
)
def test_a_watchdog_beyond_loopback_needs_a_key_at_a_start_a_reload_and_a_check(read, refusal, tmp_path, capsys, line):
    running = read(f"{WATCHDOG}{line}\nwd_authkey = 'k'")
    with pytest.raises(UserError, match="wd_authkey"):
        read(WATCHDOG + line, running)
    assert "openssl rand -hex 32" in refusal(WATCHDOG + line)
    assert main(["check", str(tmp_path)]) == 1
    assert "openssl rand -hex 32" in capsys.readouterr().err
    assert not read(f"{WATCHDOG}{line}\nuse_watchdog = off").settings.use_watchdog

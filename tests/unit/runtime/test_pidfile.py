import os
import stat

import pytest

from greenpool.errors import UserError
from greenpool.runtime.supervisor import pidfile


@pytest.fixture
def path(tmp_path):
    return tmp_path / "pgpool.pid"


def test_the_file_has_pgpools_form_and_one_owner(path):
    lock = pidfile.claim(path, [])
    assert path.read_bytes() == b"%d\0" % os.getpid()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert pidfile.running_pid(path) == os.getpid()
    with pytest.raises(UserError, match="already running"):
        pidfile.claim(path, [])
    pidfile.release(path, lock)
    with pytest.raises(pidfile.NotRunning, match="no pid file"):
        pidfile.running_pid(path)


def test_a_live_server_that_takes_no_lock_keeps_its_file(path):
    path.write_bytes(b"%d\0" % os.getppid())
    with pytest.raises(UserError, match=f"pid {os.getppid()}"):
        pidfile.claim(path, [])
    assert path.read_bytes() == b"%d\0" % os.getppid()


def test_a_pid_that_has_passed_to_another_process_is_stale(path):
    path.write_bytes(b"%d\0" % os.getppid())
    os.utime(path, (0, 0))
    with pytest.raises(pidfile.NotRunning, match="stale"):
        pidfile.running_pid(path)
    os.close(pidfile.claim(path, warnings := []))
    assert "has ended" in warnings[0]


@pytest.mark.parametrize("content", [b"", b"-1", b"0\0", b"junk", b"9" * 40])
def test_junk_is_never_taken_for_a_process_to_signal(path, content):
    path.write_bytes(content)
    with pytest.raises(pidfile.NotRunning):
        pidfile.running_pid(path)
    os.close(pidfile.claim(path, []))


def test_a_link_in_its_place_is_not_written_through(path, tmp_path):
    (tmp_path / "data").write_text("precious")
    path.symlink_to("data")
    with pytest.raises(UserError, match="could not write the pid file"):
        pidfile.claim(path, [])
    assert (tmp_path / "data").read_text() == "precious"

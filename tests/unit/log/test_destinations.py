"""Pipes, full disks, syslog and the collector's files."""

import os
import re
import socket
import stat
import subprocess
import sys
import time

import pytest

from greenpool.config import Settings
from greenpool.log.collector import Collector
from tests.support import wait_until

NOON = time.mktime((2030, 1, 7, 12, 0, 0, 0, 0, -1))  # a Monday
DAY = 86400

FLOOD = """
from gevent import monkey; monkey.patch_all()
import logging, sys
from greenpool import config, log
log.setup(config.Settings().replace(log_line_prefix=""), "child")
for number in range(3000):
    logging.getLogger("greenpool").info("%d %s", number, "x" * 3000)
print(log.dropped(), flush=True)
sys.stdin.read()
"""

WRITERS = """
import logging, os, pathlib, sys, warnings
from greenpool import config, log
warnings.simplefilter("ignore", DeprecationWarning)  # of a fork beside the log's thread; only __main__ shows it
settings = config.Settings().replace(
    logging_collector=True, log_directory=pathlib.Path(sys.argv[1]), log_line_prefix="", log_filename="%s.log"
)
log.setup(settings, "main")
logging.getLogger("greenpool").info("before the fork")
for writer in range(3):
    if os.fork() == 0:
        for number in range(500):
            logging.getLogger("greenpool").info("writer %d line %d", writer, number)
        sys.stdin.read()
        os._exit(0)
for writer in range(3):
    os.wait()
"""


def test_a_pipe_that_nobody_reads_costs_lines_and_no_time():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", FLOOD], text=True, **pipes) as process:
        dropped = int(process.stdout.readline())  # it has logged 9 MB, and none of that was read
        written = [int(process.stderr.readline().split()[1]) for _ in range(3000 - dropped)]
        assert dropped > 1000 and written == sorted(set(written))
        assert process.stderr.readline().startswith(f"WARNING:  dropped {dropped} log messages")


def test_a_full_disk_costs_lines_which_are_counted(make_logger, tmp_path):
    with open("/dev/full", "wb") as target, open(tmp_path / "room", "wb") as room:
        logger = make_logger(fd=target.fileno())
        logger.info("lost")
        logger.info("lost too")
        wait_until(lambda: logger.handlers[0].spools["stderr"].dropped == 2)
        os.dup2(room.fileno(), target.fileno())
        logger.info("kept")
        wait_until(lambda: "dropped 2 log messages" in (tmp_path / "room").read_text())
    assert (tmp_path / "room").read_text().startswith("LOG:  kept\nWARNING:  dropped")


def test_syslog_gets_a_datagram_for_each_line(make_logger, tmp_path):
    logger = make_logger(log_destination=("syslog", "stderr"), syslog_facility="local3", syslog_ident="pool")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as daemon:
        daemon.bind(address := f"\0greenpool-test-syslog-{os.getpid()}")
        daemon.settimeout(30)
        logger.handlers[0].syslog.address = address
        logger.info("hello", extra={"hint": "how"})
        for text in ("LOG:  hello", "HINT:  how"):
            pattern = rf"<158>\w{{3}} [ \d]\d \d\d:\d\d:\d\d pool\[{os.getpid()}\]: {text}"
            assert re.fullmatch(pattern, daemon.recv(9000).decode())
    assert logger.text() == "LOG:  hello\nHINT:  how\n"


@pytest.fixture
def collectors(tmp_path):
    """collectors(**settings): two that share a folder, as two processes would, and a clock to set."""
    clock = [NOON]

    def make(**values):
        settings = Settings().replace(log_directory=tmp_path / "logs", **values)
        return Collector(settings, lambda: clock[0]), Collector(settings, lambda: clock[0]), clock

    return make


def files(tmp_path):
    return {path.name: path.read_text() for path in (tmp_path / "logs").glob("*.log")}


def test_all_processes_move_to_the_next_file_when_one_is_full(collectors, tmp_path):
    one, other, clock = collectors(log_rotation_size=1, log_filename="%H%M%S.log", log_file_mode=0o660)
    for collector, text in ((one, "a" * 1000), (other, "b" * 24), (one, "c"), (other, "d")):
        collector.write(text.encode())
        clock[0] += 1
    assert files(tmp_path) == {"120000.log": "a" * 1000 + "b" * 24, "120002.log": "cd"}
    assert stat.S_IMODE((tmp_path / "logs/120002.log").stat().st_mode) == 0o660


def test_a_daily_file_begins_at_midnight(collectors, tmp_path):
    one, other, clock = collectors(log_filename="%d-%H%M.log")
    for collector, hours in ((one, 0), (other, 11), (other, 13), (one, 14)):
        clock[0] = NOON + hours * 3600
        collector.write(b"%d " % hours)
    assert files(tmp_path) == {"07-1200.log": "0 11 ", "08-0000.log": "13 14 "}


@pytest.mark.parametrize(("truncate", "monday"), [(True, "7 7 "), (False, "0 0 7 7 ")])
def test_a_weekdays_file_is_emptied_once(collectors, tmp_path, truncate, monday):
    one, other, clock = collectors(log_filename="%u.log", log_truncate_on_rotation=truncate)
    for day in (0, 1, 7):
        clock[0] = NOON + day * DAY
        one.write(b"%d " % day)
        other.write(b"%d " % day)
    assert files(tmp_path) == {"1.log": monday, "2.log": "1 1 "}


def test_a_rotation_that_one_process_asks_for_applies_to_all(collectors, tmp_path):
    one, other, clock = collectors(log_filename="%S.log", log_rotation_age=0)
    other.write(b"a")
    clock[0] += 5
    one.rotation_wanted = True
    one.write(b"b")
    other.write(b"c")
    assert files(tmp_path) == {"00.log": "a", "05.log": "bc"}


def test_a_link_in_the_log_folder_is_not_followed(collectors, tmp_path):
    one, _, _ = collectors(log_filename="x.log")
    (tmp_path / "logs").mkdir()
    (tmp_path / "precious").write_text("kept")
    (tmp_path / "logs/x.log").symlink_to(tmp_path / "precious")
    with pytest.raises(OSError):
        one.write(b"a")
    assert (tmp_path / "precious").read_text() == "kept"


def test_forked_processes_lose_and_double_no_line(tmp_path):
    expected = [f"LOG:  writer {writer} line {number}" for writer in range(3) for number in range(500)]

    def lines():
        return "".join(files(tmp_path).values()).splitlines()

    with subprocess.Popen([sys.executable, "-c", WRITERS, tmp_path / "logs"], stdin=subprocess.PIPE):
        wait_until(lambda: len(lines()) > len(expected))
    assert sorted(lines()) == sorted([*expected, "LOG:  before the fork"])

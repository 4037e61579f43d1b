"""What is logged, and how it looks."""

import json
import logging
import os
import re
import subprocess
import sys

import pytest

from greenpool import log
from greenpool.config import Settings

SESSION = {"user": "carol", "database": "shop", "application": "psql"}


def test_prefix_escapes(make_logger):
    logger = make_logger(log_line_prefix="%t|%m|%p|%P|%a|%u|%d|%l|%%|%z|%6u|%-6u|%")
    logger.info("one", extra=SESSION)
    logger.info("two")
    first, second = (line.split("|") for line in logger.text().splitlines())
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", first[0]) and re.fullmatch(first[0] + r"\.\d{3}", first[1])
    assert "|".join(first[2:]) == f"{os.getpid()}|child|psql|carol|shop|1|%|| carol|carol |LOG:  one"
    assert second[4:8] == ["child", "[No Connection]", "[No Connection]", "2"]


@pytest.mark.parametrize(
    ("least", "shown"),
    [
        ("debug1", "DEBUG LOG WARNING ERROR FATAL"),
        ("warning", "LOG WARNING ERROR FATAL"),
        ("error", "LOG ERROR FATAL"),
        ("log", "LOG FATAL"),
        ("fatal", "FATAL"),
    ],
)
def test_log_ranks_above_error(make_logger, least, shown):
    logger = make_logger(log_min_messages=least)
    for level in (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL):
        logger.log(level, "x")
    assert re.findall(r"(\w+):", logger.text()) == shown.split()


def test_clients_always_get_errors():
    severities = ("DEBUG", "LOG", "NOTICE", "WARNING", "ERROR")
    assert [s for s in severities if log.is_sent_to_client(s, "notice")] == ["NOTICE", "WARNING", "ERROR"]
    assert [s for s in severities if log.is_sent_to_client(s, "panic")] == ["ERROR"]


@pytest.mark.parametrize(
    ("verbosity", "expected"),
    [
        ("terse", r"> ERROR:  full\n"),
        ("default", r"> ERROR:  full\n> DETAIL:  why\n> HINT:  how\n"),
        ("verbose", r"> ERROR:  53300: full\n> DETAIL:  why\n> HINT:  how\n> LOCATION:  test_\w+, test_lines.py:\d+\n"),
    ],
)
def test_verbosity(make_logger, verbosity, expected):
    logger = make_logger(log_error_verbosity=verbosity, log_line_prefix="> ")
    logger.error("full", extra={"detail": "why", "hint": "how", "sqlstate": "53300"})
    assert re.fullmatch(expected, logger.text())


def test_a_session_logs_by_its_own_settings(make_logger):
    logger = make_logger()
    log.for_session(logger, Settings().replace(log_min_messages="debug1"), logging.DEBUG, "100% mine")
    log.for_session(logger, Settings(), logging.DEBUG, "unwanted")
    assert logger.text() == "DEBUG:  100% mine\n"


def test_a_clients_text_cannot_forge_a_line_or_drive_a_terminal(make_logger):
    logger = make_logger(log_line_prefix="%a ")
    logger.info("%s", "é\nFATAL:  \x1b[2J\u2028\udcff", extra={"application": "a\r%u"})
    assert logger.text() == "a\\r%u LOG:  é\\nFATAL:  \\x1b[2J\\u2028\\xff\n"


def test_a_huge_message_is_cut(make_logger):
    logger = make_logger()
    logger.info("x" * 10_000_000)
    assert len(logger.text()) < 300_000 and logger.text().endswith("more characters)\n")


def test_json_lines(make_logger):
    logger = make_logger(log_format="json")
    logger.warning('a "b"\n\udcff', extra={**SESSION, "hint": "how"})
    (line,) = logger.text().splitlines()
    fields = json.loads(line)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}[-+]\d\d:\d\d", fields.pop("time"))
    process = {"level": "WARNING", "process": "child", "pid": os.getpid()}
    assert fields == {**process, "message": 'a "b"\n\\xff', "hint": "how", **SESSION}


@pytest.mark.parametrize("debug", [False, True])
def test_an_exception_is_one_line_unless_debugging(make_logger, debug):
    logger = make_logger(debug=debug)
    try:
        int("tulip42")
    except ValueError:
        logger.exception("while serving")
    first, *rest = logger.text().splitlines()
    assert re.fullmatch(r"ERROR:  internal error: ValueError at log/test_lines.py:\d+ \(while serving\)", first)
    assert bool(rest) == ("Traceback" in logger.text()) == debug


def test_uncaught_exceptions_are_one_line_in_greenlets_too():
    program = """
from gevent import monkey; monkey.patch_all()
import gevent
from greenpool import config, log
log.setup(config.Settings().replace(log_line_prefix=""), "child")
gevent.spawn(lambda: 1 / 0).join()
{}["tulip42"]
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert done.stderr.splitlines() == [
        "ERROR:  internal error: ZeroDivisionError at <string>:6",
        "ERROR:  internal error: KeyError at <string>:7",
    ]

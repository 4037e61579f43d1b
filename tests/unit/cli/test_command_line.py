import subprocess
import sys
from pathlib import Path

import pytest

from greenpool import __version__
from greenpool.cli import main as cli
from greenpool.cli import server


@pytest.mark.parametrize(
    "line", ["-f a.conf -m f stop", "stop -f a.conf --mode=immediate", "-m fast stop -C -f a.conf"]
)
def test_options_stand_before_or_after_the_command(monkeypatch, line):
    seen = []
    monkeypatch.setattr(server, "stop", seen.append)
    assert cli.main(line.split()) == 0
    assert (seen[0].config_file, seen[0].mode, seen[0].debug) == (Path("a.conf"), "fast", False)


def test_no_command_means_start(monkeypatch):
    seen = []
    monkeypatch.setattr(server, "start", seen.append)
    assert cli.main(["-nD", "-x", "-F", "p", "-a", "h", "-k", "k"]) == 0
    assert (seen[0].dont_detach, seen[0].discard_status, cli.paths(seen[0]).hba) == (True, True, Path("h"))


@pytest.mark.parametrize(("line", "status", "text"), [("-v", 0, __version__), ("-m x stop", 2, "smart, fast")])
def test_version_and_usage(capsys, line, status, text):
    with pytest.raises(SystemExit) as ended:
        cli.main(line.split())
    assert ended.value.code == status
    assert text in "".join(capsys.readouterr())


@pytest.mark.parametrize("command", ["stop", "reload", "pid", "restart --online"])
def test_commands_say_when_nothing_runs(tmp_path, capsys, command):
    (tmp_path / "pgpool.conf").write_text("pid_file_name = 'x.pid'\n")
    assert cli.main(["-f", str(tmp_path / "pgpool.conf"), *command.split()]) == 1
    assert capsys.readouterr().err == f'greenpool is not running: there is no pid file "{tmp_path}/x.pid"\n'


def test_a_bug_is_one_message_and_no_traceback(monkeypatch, capsys):
    monkeypatch.setattr(server, "reload", lambda _: 1 / 0)
    assert cli.main(["reload"]) == 1
    assert capsys.readouterr().err.startswith("internal error: ZeroDivisionError")


def test_commands_do_not_import_what_only_the_server_needs():
    code = """
import sys, greenpool.cli.main, greenpool.runtime.supervisor.start
greenpool.cli.main.build_parser()
print(sorted({"gevent", "ssl", "pglast", "scapy"} & sys.modules.keys()))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"

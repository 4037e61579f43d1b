"""`greenpool check`, the sample files and the reference."""

import re
import shutil

import pytest

from greenpool.cli.main import main
from greenpool.config import Paths, Settings, load
from greenpool.config.reference import markdown
from tests.support import REPOSITORY

OLD_FILE = """\
backend_hostname0 = 'a'
backend_port0 = 5432
backend_port1 = 5433
num_init_children = 10
num_init_children = 900
black_function_list = 'nextval'
insert_lock = on
sr_check_password = 'tulip42'
helth_check_period = 5
"""


def check(capsys, *words):
    status = main(["check", *map(str, words)])
    return status, *capsys.readouterr()


def test_each_line_gets_a_verdict(tmp_path, capsys):
    (tmp_path / "pgpool.conf").write_text(OLD_FILE)
    status, out, err = check(capsys, tmp_path)
    verdicts = re.findall(r"(?m)^ +(\d+)  (no effect|\w+)", out)
    assert (status, err) == (0, "")
    assert [verdict for _, verdict in verdicts] == [
        *("ok", "ok", "ok", "replaced", "differs", "warning", "no effect", "ok", "warning")
    ]
    assert "black_function_list is now called write_function_list" in out
    assert "did you mean health_check_period?" in out
    assert "pool_mode = transaction lets" in out.partition("What would help")[2]
    assert "tulip42" not in out


def test_errors_in_all_files_give_status_1(tmp_path, capsys):
    (tmp_path / "pgpool.conf").write_text("port = 80\nenable_pool_hba = on\n")
    (tmp_path / "pool_hba.conf").write_text("host all all nowhere\n")
    (tmp_path / "pools.conf").write_text("[a]\npool_size = many\n")
    status, _, err = check(capsys, "-f", tmp_path / "pgpool.conf")
    assert status == 1
    assert re.findall(r"(\w+\.conf:\d)", err) == ["pgpool.conf:1", "pools.conf:2", "pool_hba.conf:1"]
    assert err.endswith("greenpool would not start: 3 errors.\n")


def test_quiet_prints_what_start_up_would(tmp_path, capsys):
    (path := tmp_path / "pgpool.conf").write_text(f"{OLD_FILE}pid_file_name = 'pid'\nwork_dir = 'absent'")
    status, out, _ = check(capsys, "-q", path)
    missing = f"work_dir: the folder {tmp_path}/absent does not exist, and start-up needs it"
    assert (status, out.splitlines()) == (0, [*load(Paths(path)).warnings, missing])


@pytest.mark.parametrize(
    "line",
    [
        "pcp_socket_dir = 'absent'",
        "unix_socket_directories = '.,absent'",
        "unix_socket_directories = 'pgpool.conf'",
        f"pcp_socket_dir = '{'x' * 100}'",
        "pid_file_name = 'absent/too/pid'",
        "unix_socket_group = 'no such group'",
    ],
)
def test_what_would_stop_the_start_on_this_host_is_an_error(tmp_path, capsys, line):
    (tmp_path / ("x" * 100)).mkdir()
    (tmp_path / "pgpool.conf").write_text(f"pid_file_name = 'made_at_start/pid'\n{line}")
    status, _, err = check(capsys, tmp_path)
    assert (status, err.partition(":")[0]) == (1, line.split()[0])
    assert err.endswith("would not start: 1 error.\n")


def test_the_files_that_are_read_later_are_tried_too(tmp_path, capsys):
    (tmp_path / "pgpool.conf").write_text("ssl = on\nssl_cert = 'absent.crt'\nssl_key = 'absent.key'")
    (tmp_path / "pcp.conf").write_text("admin:tulip42")
    status, out, err = check(capsys, tmp_path)
    assert status == 1 and "absent." in err
    assert "pcp.conf:1: " in out and "tulip42" not in out


def test_a_folder_without_a_file_is_named(tmp_path, capsys):
    status, _, err = check(capsys, tmp_path)
    assert (status, err) == (1, f"{tmp_path}/pgpool.conf: cannot be read: No such file or directory\n")


def test_the_samples_load_without_a_word(read, tmp_path):
    shutil.copy(REPOSITORY / "etc/pools.conf", tmp_path)
    config = read((REPOSITORY / "etc/pgpool.conf").read_text())
    assert config.warnings == ()
    assert (config.settings.pool_mode, config.settings.read_your_writes) == ("transaction", "strict")


def test_the_samples_comments_show_real_defaults_and_options(read, tmp_path):
    (tmp_path / "pools.conf").write_text(re.sub(r"(?m)^#(?! \w)", "", (REPOSITORY / "etc/pools.conf").read_text()))
    commented = re.findall(r"(?m)^#((?!backend_)\w+ = .*)", (REPOSITORY / "etc/pgpool.conf").read_text())
    config = read("\n".join(commented))
    assert config.settings == Settings(folder=tmp_path).replace(backend_port0=5432)
    assert (config.warnings, config.pool_options("shop", "reports").size) == ((), 4)


def test_the_reference_is_current():
    current = (REPOSITORY / "docs/parameters.md").read_text("utf-8")
    assert current == markdown(), "run: greenpool parameters > docs/parameters.md"


TWO_NODES = "backend_port0 = 5432\nbackend_weight0 = 1\nbackend_port1 = 5433\npid_file_name = 'pid'\nwork_dir = '.'\n"


@pytest.mark.parametrize(
    ("lines", "unread"),
    [
        ("", ["1"]),
        ("backend_port2 = 5434", ["1", "2"]),
        ("backend_clustering_mode = logical_replication", ["1"]),
        ("database_redirect_preference_list = 'shop:standby'", ["1"]),  # which standby is still chosen by weight
        ("backend_weight1 = 1", []),
        ("backend_weight1 = 0", []),
        ("backend_weight0 = 0\nbackend_weight1 = 1", []),
        ("backend_flag1 = 'ALWAYS_PRIMARY'", []),
        ("database_redirect_preference_list = 'shop:1'", []),
        ("load_balance_mode = off", []),
        ("backend_clustering_mode = raw", []),
    ],
)
def test_a_node_that_gets_no_reads_by_oversight_is_named_by_check_and_start_up(tmp_path, capsys, lines, unread):
    (path := tmp_path / "pgpool.conf").write_text(TWO_NODES + lines)
    status, out, _ = check(capsys, "-q", path)
    assert (status, re.findall(r"is not set, so node (\d) gets no reads", out)) == (0, unread)
    assert out.splitlines() == list(load(Paths(path)).warnings)

"""Types, names and the rules between parameters."""

import pickle
import re
from pathlib import Path

import pytest

from greenpool.config import Backend, Settings
from greenpool.config.kinds import Context
from greenpool.config.table import PARAMS

DEBIAN_SAMPLE = Path("/usr/share/pgpool2/pgpool.conf")


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        *(("log_statement", word, True) for word in ("on", "ON", "t", "Tru", "y", "1")),
        *(("load_balance_mode", word, False) for word in ("off", "of", "f", "N", "0")),
        ("max_pool", "0x20", 32),
        ("max_pool", "+7", 7),
        ("client_idle_limit", "'90 min'", 5400),
        ("client_idle_limit", "'1.5min'", 90),
        ("connect_timeout", "2s", 2000),
        ("log_rotation_age", "1d", 1440),
        ("log_rotation_size", "1GB", 1 << 20),
        ("delay_threshold", "9223372036854775807", 2**63 - 1),
        ("query_wait_timeout", "250ms", 0.25),
        ("unix_socket_permissions", "0770", 0o770),
        ("worker_processes", "AUTO", 0),
        ("pool_mode", "'Transaction'", "transaction"),
        ("syslog_facility", "LOCAL3", "local3"),
        ("log_destination", "'syslog, STDERR'", ("syslog", "stderr")),
        ("reset_query_list", "' ABORT;; RESET ALL ;'", ("ABORT", "RESET ALL")),
        ("pool_passwd", "''", None),
    ],
)
def test_notations(read, name, text, value):
    config = read(f"{name} = {text}")
    assert (getattr(config.settings, name), config.warnings) == (value, ())


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("log_statement = maybe", '"maybe" is not valid; allowed: on, off'),
        ("log_statement = o", "allowed: on, off"),
        ("log_statement = ''", "allowed: on, off"),
        ("port = 80", '"80" is out of range; allowed: a port from 1024 to 65535'),
        ("port = 5432s", "is not a number"),
        ("num_init_children = 0", "from 1 up"),
        ("num_init_children = '1,000'", "is not a number"),
        ("num_init_children = 09", "octal"),
        ("delay_threshold = 1KB", "unknown unit; allowed: a whole number from 0 up, in B or with a unit (B, kB, MB"),
        ("client_idle_limit = 5MB", "unknown unit"),
        ("backend_weight0 = heavy", "is not a number"),
        ("backend_weight0 = nan", "is not a number"),
        ("backend_weight0 = '0,5'", "is not a number"),
        ("backend_weight0 = -1", "out of range"),
        ("unix_socket_permissions = 777", "the leading 0 makes it octal"),
        ("pool_mode = query", "allowed: session, transaction, statement"),
        ("log_destination = 'stderr,csvlog'", "allowed: stderr, syslog"),
        ("backend_flag0 = 'ALLOW_TO_FAILOVER|DISALLOW_TO_FAILOVER'", "contradicts itself"),
        ("backend_port = 5432", "must end in a number from 0 to 127, as in backend_port0"),
        ("backend_port128 = 5432", "must end in a number from 0 to 127"),
        ("backend_clustering_mode = native_replication", '"native_replication" is not supported'),
        ("backend_clustering_mode = snapshot_isolation", '"snapshot_isolation" is not supported'),
        ("database_redirect_preference_list = 'shop:replica'", "node is primary, standby or an id"),
        ("database_redirect_preference_list = 'shop'", "regex:node"),
        ("database_redirect_preference_list = 'shop:1(1.5)'", "ratio is 0 to 1"),
        ("dml_adaptive_object_relationship_list = 'a'", "written:affected"),
        ("reserved_connections = 32", "must be below num_init_children (32)"),
        ("min_spare_children = 10 process_management_mode = dynamic", "below max_spare_children (10)"),
        ("recovery_1st_stage_command = 'copy'", "needs backend_data_directory0"),
        ("log_directory = 'pgpool.conf/logs' logging_collector = on", "not a folder that this user can write to"),
    ],
)
def test_a_bad_value_gives_file_line_name_and_what_is_allowed(refusal, line, said):
    message = refusal(f"# first\n{line}")
    assert message.startswith(f"pgpool.conf:2: {line.split()[0]}: ") and said in message


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("max_pool = 010", "octal for 8"),
        ("health_check_timeout = 400ms", "rounded to 0s"),
        ("log_file_mode = 384", "decimal for the mode 0600"),
        ("num_init_childs = 5", "unknown parameter, ignored; did you mean num_init_children?"),
        ("backend_host1 = 'x'", "did you mean backend_hostname1?"),
        ("backend_hostname1 = 'x'", "no effect: there is no node 1, because backend_port1 is not set"),
        ("user_redirect_preference_list = 'me:4'", "names node 4, which does not exist"),
        ("insert_lock = on", "insert_lock has no effect: only native replication"),
        ("write_function_list = 'a|b'", "anchored only at its two ends"),
        ("write_function_list = 'a(,b'", "is not a regular expression"),
    ],
)
def test_a_doubtful_line_loads_with_a_warning(read, line, said):
    (warning,) = read(line).warnings
    assert "pgpool.conf:1: " in warning and said in warning


def test_a_safeguard_that_is_missing_cannot_be_turned_on(read, refusal, monkeypatch):
    monkeypatch.setattr(PARAMS["enable_pool_hba"], "refused", "it is not built")
    assert "enable_pool_hba: cannot be turned on: it is not built" in refusal("enable_pool_hba = on")
    assert not read("enable_pool_hba = off").warnings


def test_nodes_may_have_gaps_and_values_of_their_own(read):
    settings = read(
        """
        health_check_timeout3 = 3
        health_check_timeout = 8
        backend_hostname3 = 'far'  backend_port3 = 6000  backend_weight3 = 0.5
        backend_flag3 = 'DISALLOW_TO_FAILOVER|ALWAYS_PRIMARY'
        """
    ).settings
    assert settings.backends == {
        0: Backend(0, "/tmp", 5432),
        3: Backend(3, "far", 6000, 0.5, allow_failover=False, always_primary=True),
    }
    assert [settings.for_node("health_check_timeout", node) for node in (0, 3)] == [8, 3]


def test_file_names_start_at_the_folder_of_pgpool_conf(read, tmp_path):
    config = read("work_dir = 'state'\nunix_socket_directories = 'run, /run/x'")
    assert (config.settings.work_dir, config.settings.pool_passwd) == (tmp_path / "state", tmp_path / "pool_passwd")
    assert config.settings.unix_socket_directories == (f"{tmp_path}/run", "/run/x")
    assert (config.paths.hba, config.paths.pcp) == (tmp_path / "pool_hba.conf", tmp_path / "pcp.conf")


@pytest.mark.parametrize(
    ("patterns", "matching", "others"),
    [
        ("now, get_.*", ["now", "NOW", '"now"', "get_x"], ["pg_catalog.now", "nowhere", "now\n"]),
        ("a|b", ["ax", "xb"], ["xa"]),
        ("f[[:digit:]]+", ["f12"], ["f", "fd", "f:"]),
        (r"x[\d]", ["xd", "x\\"], ["x1"]),
        ("[]a]b,[^]a]c", ["]b", "zc"], ["zb", "]c"]),
        (r".*\<cat\>.*", ["a cat b"], ["concat"]),
    ],
)
def test_lists_are_posix_regular_expressions(read, patterns, matching, others):
    functions = read(f"write_function_list = '{patterns}'").settings.write_function_list
    assert [name for name in matching + others if functions.matches(name)] == matching


def test_query_patterns_may_hold_semicolons_and_quotes(read):
    settings = read(r"primary_routing_query_pattern_list = 'SELECT \'a,b\'\;;.*FROM hot.*'").settings
    queries = ["SELECT 'a,b';", "SELECT 1\nFROM hot\n", "SELECT 'a,b'"]
    assert [settings.primary_routing_query_pattern_list.matches(query) for query in queries] == [True, True, False]
    assert not settings.write_function_list


def test_redirects(read):
    first, second = read(
        "user_redirect_preference_list = 'app[[:digit:]]:standby(0.3),boss:0'"
    ).settings.user_redirect_preference_list
    assert (first.target, first.ratio, second.target, second.ratio) == ("standby", 0.3, 0, 1)
    assert first.pattern.matches("app1") and not first.pattern.matches("app12")


def test_every_value_reads_back_from_the_way_it_is_shown():
    for param in PARAMS.values():
        default = param.default_value(Context())
        assert param.secret or param.kind.parse(param.kind.show(default), Context()) == default, param.name


def test_a_config_can_be_sent_to_another_process_and_prints_no_password(read):
    config = read("sr_check_password = 'tulip42'\nwrite_function_list = 'f'")
    copy = pickle.loads(pickle.dumps(config))
    assert copy.settings == config.settings and copy.settings.write_function_list.matches("f")
    assert "tulip42" not in repr(config)


def test_settings_change_only_by_copy():
    settings = Settings()
    with pytest.raises(AttributeError):
        settings.port = 1
    with pytest.raises(TypeError):
        settings.replace(prot=1)
    changed = settings.replace(port=1, backend_port2=5432)
    assert (changed.port, list(changed.backends), settings.port, settings.backends) == (1, [2], 9999, {})


@pytest.mark.skipif(not DEBIAN_SAMPLE.exists(), reason="needs Debian's pgpool2")
def test_every_line_of_pgpools_own_sample_is_understood(read):
    config = read(re.sub(r"(?m)^#(\w+ *= )", r"\1", DEBIAN_SAMPLE.read_text()))
    assert len(config.settings.backends) == 2
    assert not [warning for warning in config.warnings if "unknown" in warning]

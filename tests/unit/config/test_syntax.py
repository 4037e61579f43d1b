"""pgpool.conf's tokens, includes and encodings."""

import codecs

import pytest

from greenpool.config import ConfigError, Paths, load, settings_of


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("recovery_user 'a#b' # c", "a#b"),
        ("recovery_user=abc-d.e:f/g", "abc-d.e:f/g"),
        (r"recovery_user = 'it\'s \n'", r"it\'s \n"),
        ("recovery_user = 'a\\'", "a\\"),
        (r"recovery_user = 'select \'#\' x'", r"select \'#\' x"),
        (r"recovery_user = 'ends \'x\''", r"ends \'x\'"),
        ("recovery_user = 'a''b'", "a'b"),
        ("recovery_user = ''''", "'"),
        ("recovery_user = '' # it's empty", ""),
        ("recovery_user = '%(b)s, \"c\"'", '%(b)s, "c"'),
        ("port=2000 recovery_user=b", "b"),
        ("recovery_user = first\nrecovery_user = last", "last"),
        ("\trecovery_user\u00a0=\u00a0'x'\t", "x"),
        ("# recovery_user = a \u2028 recovery_user = b \f recovery_user = c", ""),
    ],
)
def test_values_are_read_as_pgpool_reads_them(read, line, value):
    config = read(line)
    assert (config.settings.recovery_user, config.warnings) == (value, ())


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ('recovery_user = "a b"', "recovery_user", "a b"),
        ("recovery_user = /bin/x", "recovery_user", "/bin/x"),
        ("listen_addresses = 10.0.0.1,::1", "listen_addresses", ("10.0.0.1", "::1")),
        ("client_idle_limit = 5 min", "client_idle_limit", 300),
        ("client_idle_limit = 1.5min", "client_idle_limit", 90),
        ("Client_Idle_Limit = 7", "client_idle_limit", 7),
    ],
)
def test_what_pgpool_misreads_is_read_as_meant_with_a_warning(read, line, name, value):
    config = read(line)
    (warning,) = config.warnings
    assert getattr(config.settings, name) == value
    assert "pgpool.conf:1: " in warning and "Pgpool-II" in warning


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("recovery_user =", "has no value"),
        ("recovery_user = # none", "has no value"),
        ("recovery_user = 'open", "closing quote is missing"),
        ('recovery_user = "open', "closing quote is missing"),
        ("failover_command = /x/y.sh %d %h", "single quotes"),
        ("recovery_user = one two three", "single quotes"),
        ("listen_addresses = a, b", "single quotes"),
        ("recovery_user = 'a';", "unexpected text"),
        (r"recovery_user = 'a\' # it's", "unexpected text"),
        ("recovery_user = \u2018a\u2019", "typographic quotes"),
        ("port: 5433", 'followed by "="'),
        ("port == 5433", 'second "="'),
        ("[backends]", 'found "["'),
        ("; a comment", "comments begin #"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(refusal, line, cause):
    message = refusal(f"\n{line}")
    assert message.startswith("pgpool.conf:2: ") and cause in message


@pytest.mark.parametrize("value", ["'tulip\nmarmot'", "tulip marmot", "'tulip'marmot'", "'tulip\nmarmot"])
def test_a_broken_password_is_not_quoted_in_the_error(refusal, value):
    message = refusal(f"sr_check_password = {value}")
    assert "tulip" not in message and "marmot" not in message


def test_all_errors_are_reported_at_once(refusal):
    lines = refusal("port = x\nssl = maybe\npool_mode = 'a").splitlines()
    assert [line.split(": ")[:2] for line in lines] == [
        ["pgpool.conf:1", "port"],
        ["pgpool.conf:2", "ssl"],
        ["pgpool.conf:3", "pool_mode"],
    ]


CLEAN = "# Café\nport = 2000\nbackend_port0 = 5432\nsr_check_user = 'me' # last"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("latin-1"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "\n\ufeff").encode(),
        CLEAN.replace(" ", "\u00a0").encode("latin-1"),
        CLEAN.encode() + b"\r\n\x1a",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, data):
    config = read(data)
    assert (config.settings, config.warnings) == (read(CLEAN.encode()).settings, ())
    assert config.settings.port == 2000


def test_a_latin_1_value_keeps_its_bytes(read):
    password = read(b"sr_check_password = 'caf\xe9'").settings.sr_check_password
    assert password.encode("utf-8", "surrogateescape") == b"caf\xe9"


def test_files_that_are_not_text_are_refused(refusal):
    assert refusal(b"port = 2000\n\x7fELF\0\0") == (
        "pgpool.conf:2: holds a NUL byte, so this is not a text file; save it as UTF-8"
    )
    assert "damaged UTF-16" in refusal(codecs.BOM_UTF16_LE + b"p\0o")


def test_a_missing_file_is_an_error(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.conf: cannot be read: No such file"):
        load(Paths(tmp_path / "absent.conf"))


def test_an_include_is_read_in_place_and_relative_to_its_file(read, tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/a.conf").write_text("port = 2001\npcp_port = 2002\ninclude = 'b.conf'")
    (tmp_path / "more/b.conf").write_text("max_pool = 9")
    settings = read("port = 2000\ninclude 'more/a.conf'\npcp_port = 2003").settings
    assert (settings.port, settings.pcp_port, settings.max_pool) == (2001, 2003, 9)


def test_bad_includes_are_errors(refusal, tmp_path):
    (tmp_path / "bad.conf").write_text("\n\nport = x")
    (tmp_path / "loop").symlink_to("loop")
    for depth in range(12):
        (tmp_path / f"{depth}.conf").write_text(f"include '{depth + 1}.conf'")
    assert refusal("include 'bad.conf'").startswith("bad.conf:3: port: ")
    assert refusal("include 'none.conf'").startswith("pgpool.conf:1: include: none.conf: cannot be read")
    assert refusal("include 'loop'").startswith("pgpool.conf:1: include: ")
    assert "includes itself" in refusal("include 'pgpool.conf'")
    assert "only 10 deep" in refusal("include '0.conf'")


def test_the_pid_file_is_found_in_a_broken_file(refusal, tmp_path):
    refusal("port = x\npid_file_name = 'run/my.pid'\n[oops]")
    assert settings_of(Paths(tmp_path / "pgpool.conf")).pid_file_name == tmp_path / "run/my.pid"

"""pool_passwd, its key, and the commands that write it."""

import base64
import io
import os
from contextlib import suppress

import pytest

from greenpool.auth.gate import stored_credentials
from greenpool.cli.main import main
from greenpool.config import ConfigError
from greenpool.config.passwords import Secret, Verifier, read_passwords
from tests.support.logins import make_config
from tests.support.mutation import FUZZ_SCALE, mutate, seeded

KEY32 = base64.b64encode(bytes(32)).decode()
# The md5 and AES values are what pg_md5 and pg_enc write.
CLEAN = f"""\
ann:plain
bob:TEXTAESthetic
carol:md582fc9d43ff2ed07e92638d8e5c4f5f02
dave:AES23uddIjzbu3+W1TTLqj5DA==
e\\:ve:a\\:b\\\\c
fay:SCRAM-SHA-256$4096:c2FsdA==${KEY32}:{KEY32}
gus:md5short:backend:unused
"""
ENTRIES = {
    "ann": Secret(password=b"plain"),
    "bob": Secret(password=b"AESthetic"),
    "carol": Secret(md5=b"82fc9d43ff2ed07e92638d8e5c4f5f02"),
    "dave": Secret(password=b"tulip42"),
    "e:ve": Secret(password=b"a:b\\c"),
    "fay": Secret(verifier=Verifier(4096, b"salt", bytes(32), bytes(32))),
    "gus": Secret(password=b"md5short"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, key="green-key-1\n"):
        (tmp_path / "pool_passwd").write_bytes(content.encode() if isinstance(content, str) else content)
        if key is not None:
            (tmp_path / "key").write_bytes(key.encode())
            (tmp_path / "key").chmod(0o600)
        return read_passwords(tmp_path / "pool_passwd", tmp_path / "key")

    return read


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        b"# caf\xe9: staff\n\n" + CLEAN.encode(),
        CLEAN.replace("5f02", "5F02 ").replace("DA==\n", "DA==\t# reports\n"),
    ],
    ids=["clean", "crlf", "no-last-newline", "bom", "utf-16", "comment", "around-hashes"],
)
def test_every_form_is_read_however_the_file_was_saved(read, saved):
    passwords = read(saved)
    assert (passwords.entries, passwords.warnings) == (ENTRIES, ())


@pytest.mark.parametrize(
    ("line", "key", "cause"),
    [
        ("ann:", "k", "empty"),
        ("ann:TEXT", "k", "empty"),
        ("ann hunter2", "k", "not user:password"),
        ("ann:SCRAM-SHA-256$4096:c2FsdA==$hunter2", "k", "damaged"),
        ("ann:AES23uddIjzbu3+W1TTLqj5DA==", None, "cannot read the AES key file"),
        ("ann:AES23uddIjzbu3+W1TTLqj5DA==", "wrong", "cannot be decrypted"),
        ("ann:AES23uddIjzbu3+W1TTLqj5DA==", "green-key-1\r\n", "carriage return"),
        ("ann:AEShunter2", "k", "cannot be decrypted"),
    ],
)
def test_a_bad_line_is_named_and_lets_nobody_in(read, line, key, cause):
    passwords = read(f"bob:fine\n{line}\n", key)
    (warning,) = passwords.warnings
    assert "pool_passwd:2: " in warning and cause in warning and "hunter2" not in warning
    secret = passwords.entries.get("ann", Secret())
    assert (secret.password, secret.md5, secret.verifier) == (None, None, None)
    assert passwords.entries["bob"].password == b"fine"


@pytest.mark.parametrize(
    ("text", "password", "remark"),
    [
        ("ann:one\nann:two", b"one", "earlier line"),
        ("ann:one two ", b"one two ", "part of it"),
        ("ann:one:two", b"one", "ends at its colon"),
        (b"ann:caf\xe9", b"caf\xe9", "not UTF-8"),
    ],
)
def test_doubtful_lines_mean_what_they_do_to_pgpool_with_a_warning(read, text, password, remark):
    passwords = read(text)
    assert passwords.entries["ann"].password == password
    assert remark in passwords.warnings[0]


def test_a_change_is_seen_without_a_reload_and_a_broken_file_is_not(tmp_path, caplog):
    config = make_config(tmp_path)
    for content, expected in [(b"ann:one\n", b"one"), (b"ann:other\n", b"other"), (b"ann:\0", b"other"), (b"", None)]:
        (tmp_path / "pool_passwd").write_bytes(content)
        assert stored_credentials(config, "ann").password == expected
    assert "NUL" in caplog.text


def test_fuzzed_files_never_give_an_empty_password(read):
    rng = seeded()
    for _ in range(1000 * FUZZ_SCALE):
        with suppress(ConfigError):
            passwords = read(mutate(rng, CLEAN.encode(), [b":", b"\\", b"\n", b"AES", b"$", b"=", b" #"]))
            for secret in passwords.entries.values():
                assert sum(map(bool, (secret.password, secret.md5, secret.verifier, secret.problem))) == 1


@pytest.fixture
def command(tmp_path, capsys):
    make_config(tmp_path, {"key": "green-key-1\n"})

    def run(name, *words):
        status = main([name, "-f", str(tmp_path / "pgpool.conf"), "-k", str(tmp_path / "key"), *map(str, words)])
        return status, "".join(capsys.readouterr())

    return run


def test_the_commands_print_what_pgpools_do(command, monkeypatch):
    assert command("md5", "tulip42") == (0, "da44cb5558bdd7cbfa4917c1e7230931\n")
    assert (
        command("encrypt", "tulip42")[1]
        == "23uddIjzbu3+W1TTLqj5DA==\npool_passwd string: AES23uddIjzbu3+W1TTLqj5DA==\n"
    )
    monkeypatch.setattr("sys.stdin", io.StringIO("another key\ncorrect:horse battery\n"))
    assert command("encrypt", "-P", "-p")[1].startswith("FQX+ZoSkk2EIymN7THKdnwvMsK7n7L6yRfRXDwMVGr8=\n")


def test_storing_replaces_one_entry_and_keeps_the_rest(command, tmp_path):
    path = tmp_path / "pool_passwd"
    path.write_text("# staff\ncarol:old\nann:plain\ncarol:older")
    path.chmod(0o640)
    assert command("md5", "-m", "-u", "carol", "tulip42") == (0, "")
    assert command("encrypt", "-m", "-u", "#d:ve", "tulip42") == (0, "")
    assert path.read_text().splitlines()[:3] == ["# staff", "carol:md582fc9d43ff2ed07e92638d8e5c4f5f02", "ann:plain"]
    assert read_passwords(path, tmp_path / "key").entries["#d:ve"].password == b"tulip42"
    assert (len(path.read_text().splitlines()), path.stat().st_mode & 0o777) == (4, 0o640)
    assert sorted(os.listdir(tmp_path)) == ["key", "pgpool.conf", "pool_passwd"]


def test_a_file_of_users_is_stored_whole_or_not_at_all(command, tmp_path):
    path, users = tmp_path / "pool_passwd", tmp_path / "users"
    users.write_text("ann:a:b\nbob\n")
    status, output = command("encrypt", "-m", "-i", users)
    assert status == 1 and "users:2" in output and not path.exists()
    users.write_text("ann:a:b\r\nbob:c\r\n")
    assert command("encrypt", "-m", "-i", users) == (0, "")
    assert read_passwords(path, tmp_path / "key").entries == {"ann": Secret(b"a:b"), "bob": Secret(b"c")}
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_user_name_cannot_add_a_line(command, tmp_path):
    assert command("md5", "-m", "-u", "ann\nroot", "x")[0] == 1
    assert not (tmp_path / "pool_passwd").exists()

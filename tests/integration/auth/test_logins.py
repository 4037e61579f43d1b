"""Passwords, from the client through the proxy to the servers."""

import base64
import re

import pytest

from greenpool.auth.keys import MAX_ITERATIONS, md5_hash
from greenpool.config import aes
from tests.support import messages, wait_until
from tests.support.client import Client, ServerError
from tests.support.logins import connect, psql, refusal
from tests.support.modes import SPREAD, session_mode_when_long

WRONG = "password authentication failed"
LOOK_UP = {"auth_user": "finder", "files": {"pool_passwd": "finder:finder-pw\n"}}
MODES = pytest.mark.parametrize("pool_mode", ["session", "transaction"])


def disconnect(cluster, user):
    for server in cluster.servers:
        server.psql(f"SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE usename = '{user}'")


def verifier_of(cluster, user):
    return cluster.primary.psql(f"SELECT rolpassword FROM pg_authid WHERE rolname = '{user}'")


@pytest.fixture
def role(guarded):
    """A new role whose password is 'first'."""
    guarded.primary.psql("CREATE ROLE newcomer LOGIN PASSWORD 'first'")
    guarded.catch_up()
    yield "newcomer"
    guarded.primary.psql("DROP ROLE newcomer")


@MODES
def test_a_warm_pool_still_asks_for_the_password(guarded, proxy, pool_mode):
    stored = f"sam:sam-pw\nmel:md5{md5_hash(b'mel-pw', 'mel').decode()}\n"
    instance = proxy(guarded, {"pool_passwd": stored}, pool_mode=pool_mode)
    for user in ("sam", "mel", "pat"):
        for _ in range(2):
            assert psql(instance, user, f"{user}-pw") == user
            assert WRONG in psql(instance, user, "guess")
            assert "no password supplied" in psql(instance, user, "")


def test_a_client_that_skips_the_password_gets_nothing(guarded, proxy):
    instance = proxy(guarded, {"pool_passwd": "sam:sam-pw\n"})
    assert refusal(instance, "sam", "sam-pw") is None
    with Client(instance, login=False) as client:
        replies = client.exchange(messages.startup({"user": "sam", "database": "postgres"}), messages.query("SELECT 1"))
    assert [reply.kind for reply in replies[:2]] == ["R", "E"]
    assert replies[1].fields["C"] == "08P01"


def test_trust_in_pool_hba_does_not_lend_out_a_stored_password(guarded, proxy):
    files = {"pool_hba.conf": "host all all all trust\n", "pool_passwd": "sam:sam-pw\n"}
    instance = proxy(guarded, files, enable_pool_hba=True)
    assert refusal(instance, "sam", "sam-pw") is None
    assert WRONG in refusal(instance, "sam", "guess")


def test_a_server_that_stops_trusting_is_heeded_by_a_warm_pool(make_cluster, proxy):
    cluster = make_cluster(0)
    cluster.primary.psql("CREATE ROLE ann LOGIN PASSWORD 'ann-pw'")
    instance = proxy(cluster, {"pool_passwd": "ann:ann-pw\n"})
    assert refusal(instance, "ann") is None
    cluster.primary.psql("GRANT scram_users TO ann")
    instance.reload()
    assert "no password supplied" in refusal(instance, "ann")
    assert refusal(instance, "ann", "ann-pw") is None


def test_each_stored_form_under_each_method(guarded, proxy, tmp_path):
    (tmp_path / "key").write_text("a key\n")
    hba = "host postgres all all scram-sha-256\nhost template1 all all md5\nlocal all all password\n"
    instance = proxy(guarded, {"pool_hba.conf": hba}, enable_pool_hba=True, arguments=["-k", str(tmp_path / "key")])
    ways = {"scram": {}, "md5": {"dbname": "template1"}, "password": {"host": str(instance.directory)}}
    for user, stored, methods in [
        ("sam", "sam-pw", ways),
        ("sam", "TEXTsam-pw", ways),
        ("sam", "AES" + aes.encrypt(b"sam-pw", b"a key"), ways),
        ("sam", verifier_of(guarded, "sam"), ways),
        ("mel", verifier_of(guarded, "mel"), ["md5", "password"]),
    ]:
        instance.write("pool_passwd", f"{user}:{stored}\n")
        disconnect(guarded, user)
        for method, way in ways.items():
            assert (refusal(instance, user, f"{user}-pw", **way) is None) == (method in methods), (stored, method)
            assert WRONG in refusal(instance, user, "guess", **way)
            if stored != "sam-pw":
                assert WRONG in refusal(instance, user, stored, **way)
    assert "-pw" not in instance.log()


def test_with_no_password_store_the_client_hears_the_remedy(guarded, proxy):
    instance = proxy(guarded, arguments=["-k", "/nonexistent/key"])
    assert re.search("pool_passwd.*auth_user.*allow_clear_text", refusal(instance, "sam", "sam-pw"))
    assert instance.command("encrypt", "-m", "-K", "a key", "-u", "sam", "sam-pw").returncode == 0
    assert WRONG in refusal(instance, "sam", "sam-pw")
    assert re.search('refused user "sam".*AES key file /nonexistent/key', instance.log())
    assert instance.command("md5", "-m", "-u", "mel", "mel-pw").returncode == 0
    assert refusal(instance, "mel", "mel-pw") is None


@session_mode_when_long
def test_a_clear_password_is_judged_by_the_server_each_time(guarded, proxy, role, pool_mode):
    instance = proxy(guarded, allow_clear_text_frontend_auth=True, pool_mode=pool_mode)
    assert refusal(instance, role, "first") is None
    assert WRONG in refusal(instance, role, "guess")
    guarded.primary.psql(f"ALTER ROLE {role} PASSWORD 'second'")
    guarded.catch_up()
    assert WRONG in refusal(instance, role, "first")
    assert refusal(instance, role, "second") is None


@session_mode_when_long
def test_auth_query_needs_no_second_store(guarded, proxy, request, pool_mode):
    instance = proxy(guarded, **LOOK_UP, pool_mode=pool_mode, load_balance_mode=True, backend_weight0=0)
    role = request.getfixturevalue("role")
    on_standby = f"{role}|{guarded.standby.port}"

    def reads_on_the_standby():
        return psql(instance, role, "first", "SELECT session_user, current_setting('port')") == on_standby

    assert psql(instance, role, "first") == role
    wait_until(reads_on_the_standby)
    for user in (role, "finder"):
        disconnect(guarded, user)
    assert psql(instance, role, "first") == role
    wait_until(reads_on_the_standby)
    assert psql(instance, "mel", "mel-pw") == "mel"


@session_mode_when_long
def test_changes_to_a_role_hold_from_the_next_login(guarded, proxy, role, pool_mode):
    instance = proxy(guarded, **LOOK_UP, pool_mode=pool_mode)
    assert psql(instance, role, "first") == role
    for change, works in [
        ("PASSWORD 'second'", True),
        ("VALID UNTIL '2001-01-01'", False),
        ("VALID UNTIL 'infinity'", True),
        ("NOLOGIN", False),
        ("LOGIN", True),
    ]:
        guarded.primary.psql(f"ALTER ROLE {role} {change}")
        guarded.catch_up()
        assert WRONG in psql(instance, role, "first")
        answer = psql(instance, role, "second")
        assert answer == role if works else WRONG in answer, change
    disconnect(guarded, role)
    assert psql(instance, role, "second") == role


def test_a_warm_pool_heeds_a_barred_role_without_auth_user(guarded, proxy, role):
    instance = proxy(guarded, {"pool_passwd": f"{role}:first\n"}, pool_mode="transaction")
    for change, undo in [("NOLOGIN", "LOGIN"), ("VALID UNTIL '2001-01-01'", "VALID UNTIL 'infinity'")]:
        assert refusal(instance, role, "first") is None
        guarded.primary.psql(f"ALTER ROLE {role} {change}")
        assert "FATAL" in refusal(instance, role, "first"), change
        guarded.primary.psql(f"ALTER ROLE {role} {undo}")


def test_an_auth_query_of_ones_own(guarded, proxy):
    query = "SELECT usename, passwd FROM pg_shadow WHERE usename = $1 AND NOT usesuper"
    instance = proxy(guarded, **LOOK_UP, auth_query=query, auth_database="postgres")
    assert refusal(instance, "sam", "sam-pw", dbname="template1") is None
    assert WRONG in refusal(instance, "sam' OR true --", "sam-pw")
    instance.reload(auth_query="SELECT usename, passwd FROM no_such_view WHERE usename = $1")
    answer = refusal(instance, "sam", "sam-pw")
    assert "could not look the user up" in answer and "no_such_view" not in answer
    assert "no_such_view" in instance.log()


def test_a_database_owner_cannot_capture_the_look_up(guarded, proxy):
    guarded.primary.psql("CREATE DATABASE trap")
    guarded.primary.psql(
        "CREATE FUNCTION boom(name, name) RETURNS bool LANGUAGE sql AS 'SELECT 1 / 0 = 1';"
        "CREATE OPERATOR = (FUNCTION = boom, LEFTARG = name, RIGHTARG = name);"
        "CREATE TABLE pg_authid (); ALTER DATABASE trap SET search_path = public, pg_catalog",
        "trap",
    )
    guarded.catch_up()
    with Client(proxy(guarded, **LOOK_UP), "trap", "sam", password="sam-pw") as client:
        assert client.value("SELECT 1") == "1"


def attempt(instance, user):
    """What a client with a wrong password sees, but for the nonce; and the salt."""
    with Client(instance, user=user, password="guess", login=False) as client:
        with pytest.raises(ServerError) as refused:
            client.login()
        offer, challenge = (reply.body for reply in client.greeting)
    salt, iterations = re.search(rb",s=(.*),i=(.*)", challenge).groups()
    return (offer, len(challenge), iterations, str(refused.value).replace(user, "?")), salt


@pytest.mark.parametrize("store", [LOOK_UP, {"files": {"pool_passwd": "sam:sam-pw\n"}}], ids=["auth_query", "file"])
def test_an_unknown_user_looks_like_a_wrong_password(guarded, proxy, store):
    instance = proxy(guarded, **store, **SPREAD)
    known, unknown = ({attempt(instance, user) for _ in range(8)} for user in ("sam", "ghost"))
    instance.reload()
    assert unknown == {attempt(instance, "ghost")}
    ((sam, sams_salt),), ((ghost, ghosts_salt),) = known, unknown
    assert sam == ghost
    assert len({sams_salt, ghosts_salt, attempt(instance, "spook")[1]}) == 3


def test_costly_password_checks_stall_nobody(guarded, proxy):
    key = base64.b64encode(bytes(32)).decode()
    files = {
        "pool_hba.conf": "host all slow all password\nhost all all all scram-sha-256\n",
        "pool_passwd": f"slow:SCRAM-SHA-256${MAX_ITERATIONS}:c2FsdA==${key}:{key}\nsam:sam-pw\n",
    }
    instance = proxy(guarded, files, enable_pool_hba=True, pool_mode="transaction")
    with connect(instance, "sam", "sam-pw") as neighbour:
        neighbour.execute("SELECT 1")
        storm = [Client(instance, login=False) for _ in range(40)]
        for number, client in enumerate(storm):
            client.send(messages.startup({"user": "slow"}))
            assert client.receive().kind == "R"
            client.send(messages.message("p", messages.string(f"guess {number}")))
        assert neighbour.execute("SELECT 2").fetchone() == (2,)
        assert refusal(instance, "sam", "sam-pw") is None
        assert not storm[-1].has_input()
    for client in storm:
        client.vanish()

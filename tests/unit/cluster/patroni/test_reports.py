"""From Patroni's answers to the roster. test_patroni.py shows that a real Patroni answers like this."""

import json
import ssl

import pytest

from greenpool.cluster.patroni.api import fetch, read_report, revise, tls_context
from greenpool.config import Backend
from greenpool.errors import UserError
from greenpool.lab.servers.host import free_port
from tests.support.fleet import Canned
from tests.support.mutation import FUZZ_SCALE, mutate, seeded
from tests.support.pki import AUTHORITY, HOST, Authority


def member(name, role="replica", **more):
    return {"name": name, "role": role, "host": name, "port": 5432, "api_url": f"http://{name}:8008/patroni", **more}


def report(*members, **more):
    return read_report(json.dumps({"members": members, **more}).encode())


def numbers(roster):
    return {entry.name: entry.id for entry in roster}


A, B, C = member("a", "leader", timeline=2), member("b", "sync_standby"), member("c")
THREE = revise((), report(A, B, C), {}, None)


def test_members_keep_their_numbers_and_a_number_is_not_passed_on_in_one_step():
    assert numbers(THREE) == {"a": 0, "b": 1, "c": 2} and THREE[0].api_url == "http://a:8008"
    swapped = revise(THREE, report(A, member("d"), C), {}, 0)
    assert numbers(swapped) == {"a": 0, "c": 2, "d": 3}
    assert numbers(revise(swapped, report(A, member("d"), C, member("e")), {}, 0))["e"] == 1
    assert revise(THREE, report(A, {**B, "host": "moved"}, C), {}, 0)[1].host == "moved"


def test_a_declared_node_is_known_by_its_address_or_its_application_name():
    declared = {0: Backend(0, "gone", 5432), 4: Backend(4, "b", 5432), 7: Backend(7, "x", 1, application_name="c")}
    assert numbers(revise((), report(A, B, C), declared, None)) == {"a": 1, "b": 4, "c": 7}


@pytest.mark.parametrize("doubtful", [report(A, pause=True), report(B), report()], ids=["pause", "no leader", "empty"])
def test_no_member_is_removed_on_a_doubtful_word(doubtful):
    assert revise(THREE, doubtful, {}, None) == THREE


def test_the_primary_stays_until_it_has_been_replaced():
    successor = report({**B, "role": "leader"}, C)
    assert numbers(revise(THREE, successor, {}, keep=0)) == numbers(THREE)
    assert numbers(revise(THREE, successor, {}, keep=1)) == {"b": 1, "c": 2}


def test_tags_roles_and_members_that_are_not_ready():
    tagged = {"tags": {"noloadbalance": True}}
    found = report(
        {**A, **tagged}, {**B, **tagged}, {**C, "tags": {"nofailover": True}}, {"name": "d", "role": "replica"}
    )
    assert [(each.name, each.balanced) for each in found.members] == [("a", True), ("b", False), ("c", True)]
    assert (found.leader, found.timeline, found.paused) == ("a", 2, False)
    assert report(member("a", "standby_leader")).leader == "", "a standby cluster takes no writes"


def test_a_damaged_answer_is_an_error_and_nothing_worse():
    rng, good = seeded(), json.dumps({"members": [A, {**B, "tags": {"noloadbalance": True}}]}).encode()
    refused = 0
    for _ in range(3000 * FUZZ_SCALE):
        try:
            roster = revise(THREE, read_report(mutate(rng, good, [b"null", b"[]", b"{}", b"1e999", b"-"])), {}, 0)
        except ValueError:
            refused += 1
        else:
            assert len({entry.id for entry in roster}) == len(roster) and all(0 < e.port < 65536 for e in roster)
    assert refused


def test_each_failure_names_the_url_and_the_cause():
    with Canned({"error": "x"}, 503) as server, pytest.raises(UserError, match=f"{server.url} answers with .* 503"):
        fetch(server.url, None)
    with Canned(b"<html>") as server, pytest.raises(UserError, match="is not Patroni's list"):
        fetch(server.url, None)
    with pytest.raises(UserError, match="Connection refused"):
        fetch(f"http://127.0.0.1:{free_port()}", None)


def test_both_sides_of_tls_are_checked(read_config, tmp_path):
    for name, text in {"ca": AUTHORITY.cert, "cert": HOST.cert, "key": HOST.key, "other": Authority("x").cert}.items():
        (tmp_path / name).write_text(text)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_verify_locations(tmp_path / "ca")
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    context.verify_mode = ssl.CERT_REQUIRED
    with Canned({"members": [A]}, tls=context) as server:

        def ask(**files):
            tls = tls_context(read_config(patroni_urls=server.url, failover_method="follow", **files).settings)
            return fetch(server.url, tls)

        assert ask(patroni_ca_cert="ca", patroni_cert="cert", patroni_key="key").leader == "a"
        with pytest.raises(UserError, match="certificate verify failed"):
            ask(patroni_ca_cert="other", patroni_cert="cert", patroni_key="key")
        with pytest.raises(UserError, match="does not answer"):
            ask(patroni_ca_cert="ca")

"""What the DCS takes for granted about etcd, asked of a real one through our client."""

import time

import pytest

from greenpool.cluster.dcs.etcd.client import EtcdClient, EtcdError
from greenpool.lab.servers.host import free_port, wait_until
from tests.support.fleet import Canned, etcd_parameters
from tests.support.pki import AUTHORITY, HOST, Authority


@pytest.fixture
def dial(read_config):
    clients = []

    def make(*members, **parameters):
        clients.append(EtcdClient(read_config(**{**etcd_parameters(members), **parameters}), timeout=30))
        return clients[-1]

    yield make
    for client in clients:
        client.close()


def put(client, key, value=b"", lease=0):
    return client.transact([], [client.put(key, value, lease)])[1]


def test_a_swap_succeeds_only_on_the_revision_that_was_read_and_shows_the_keys_either_way(etcd, dial):
    client = dial(etcd)
    done, first = client.transact([client.unchanged("k", 0)], [client.put("k", b"one")])
    assert done and first.entries["k"].value == b"one" and first.entries["k"].revision == first.revision
    done, second = client.transact([client.unchanged("k", 0)], [client.put("k", b"two")])
    assert not done and second.entries == first.entries
    done, third = client.transact([client.unchanged("k", first.revision)], [client.put("k", b"one")])
    assert done and third.entries["k"].revision > first.revision, "to write the same value again is a change"
    assert client.transact([], [client.delete("k")])[1].entries == {}


def test_a_prefix_sees_no_key_of_one_that_begins_like_it(etcd, dial):
    put(dial(etcd, wd_etcd_prefix="/pool2"), "k")
    put(dial(etcd, wd_etcd_prefix="/pool/"), "empty")
    assert {key: entry.value for key, entry in dial(etcd, wd_etcd_prefix="/pool").read().entries.items()} == {
        "empty": b""
    }


def test_a_lease_lasts_at_least_two_seconds_and_takes_its_keys_along(etcd, dial):
    client, began = dial(etcd), time.monotonic()
    lease, seconds = client.grant(1)
    assert seconds == 2 and client.renew(lease)
    assert put(client, "k", lease=lease).entries["k"].lease == lease
    wait_until(lambda: not client.read().entries, "the key to go")
    assert time.monotonic() - began >= 2
    assert not client.renew(lease), "to renew a lease that has ended is no error"
    with pytest.raises(EtcdError) as caught:
        put(client, "k", lease=lease)
    assert client.lost_its_lease(caught.value)


def test_anyone_can_end_a_lease_early(etcd, dial):
    client = dial(etcd)
    lease, _ = client.grant(600)
    put(client, "k", lease=lease)
    etcd.ctl("lease", "revoke", f"{lease:x}")
    assert not client.read().entries and not client.renew(lease)


def test_a_watch_replays_from_its_revision_and_is_cancelled_if_that_was_compacted(etcd, dial):
    client = dial(etcd)
    first, second, third = (put(client, "k").revision for _ in range(3))
    changes = client.watch(first)
    assert [next(changes), next(changes)] == [second, third]
    fourth = put(client, "other").revision
    assert next(changes) == fourth
    changes.close()
    etcd.ctl("compaction", str(fourth))
    with pytest.raises(EtcdError, match="compacted"):
        next(client.watch(first))
    assert set(client.read().entries) == {"k", "other"}, "a compaction spares the latest value of each key"


def test_without_a_majority_a_member_answers_no_read_and_its_watch_says_nothing_of_it(make_etcd, dial):
    members = sorted(make_etcd(3, options=["--election-timeout=500"]), key=lambda member: member.role() == "leader")
    client = dial(*members)
    lease, _ = client.grant(60)
    revision = put(client, "k", b"v", lease).revision
    dropped = client.watch(revision - 1)
    assert next(dropped) == revision

    members[0].kill()
    with pytest.raises(EtcdError):
        next(dropped)
    with pytest.raises(EtcdError, match=f"etcd at {members[0].url}: Connection refused"):
        client.read()
    assert client.read().entries["k"].value == b"v" and client.endpoint == members[1].url
    assert client.renew(lease), "a follower passes a renewal on"

    silent = client.watch(revision - 1)
    assert next(silent) == revision
    members[2].kill()
    with pytest.raises(EtcdError, match=r"etcdserver: (request timed out|leader changed|no leader)"):
        client.read()
    members[2].start()
    wait_until(members[2].role, "a majority")
    revision = put(client, "k").revision
    assert next(silent) == revision, "the stream has stayed open all along"
    assert client.renew(lease), "a lease outlives an election"


def test_a_login_is_made_again_when_its_token_has_become_void(make_etcd, dial):
    (member,) = make_etcd(options=["--bcrypt-cost=4"])
    login = {"wd_etcd_prefix": "/mine/", "wd_etcd_user": "pool", "wd_etcd_password": "sésame"}
    early = dial(member, **login)
    put(early, "k")  # etcd does not ask for logins yet
    for command in (
        "user add root:root",
        "user add pool:sésame",
        "role add pool",
        "role grant-permission pool --prefix readwrite /mine/",
        "user grant-role pool pool",
        "auth enable",
    ):
        member.ctl(*command.split())
    with pytest.raises(EtcdError, match="user name is empty"):
        early.read()
    revision = put(early, "k", lease=early.grant(60)[0]).revision
    assert next(early.watch(revision - 1)) == revision

    early._token = "forgotten.1"  # as after five minutes unused, or a restart from a snapshot
    with pytest.raises(EtcdError, match="invalid auth token"):
        early.read()
    assert "k" in early.read().entries

    with pytest.raises(EtcdError, match="invalid user ID or password") as caught:
        dial(member, **{**login, "wd_etcd_password": "mistaken"}).read()
    assert "mistaken" not in str(caught.value)
    with pytest.raises(EtcdError, match="permission denied"):
        dial(member, **{**login, "wd_etcd_prefix": "/theirs/"}).read()


def test_both_sides_of_tls_are_checked(make_etcd, dial, tmp_path):
    files = {"ca": AUTHORITY.cert, "cert": HOST.cert, "key": HOST.key, "other": Authority("another").cert}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    options = [f"--cert-file={tmp_path}/cert", f"--key-file={tmp_path}/key", f"--trusted-ca-file={tmp_path}/ca"]
    (member,) = make_etcd(scheme="https", options=[*options, "--client-cert-auth"], wait=False)
    wait_until(lambda: "serving client traffic" in member.log())
    ours = {"wd_etcd_ca_cert": "ca", "wd_etcd_cert": "cert", "wd_etcd_key": "key"}
    assert put(dial(member, **ours), "k").entries
    with pytest.raises(EtcdError, match="certificate verify failed"):
        dial(member, **{**ours, "wd_etcd_ca_cert": "other"}).read()
    with pytest.raises(EtcdError):
        dial(member, wd_etcd_ca_cert="ca").read()


@pytest.mark.parametrize("body", [b"<html>", b"{}", b"[]", b"7", b'{"kvs": [1]}', b'{"header": {"revision": "x"}}'])
def test_something_that_is_not_etcd_gets_a_clear_error(dial, body):
    with Canned(body) as server, pytest.raises(EtcdError, match=server.url):
        dial(server).read()


def test_a_proxy_in_the_environment_is_not_used(etcd, dial, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    assert dial(etcd).read().entries == {}

"""greenpool before a real Patroni. The tests share one cluster, and each leaves it with a leader and a standby."""

import json
import threading
import urllib.request
from contextlib import suppress

import pytest

from greenpool.cluster.patroni.api import fetch
from greenpool.errors import UserError
from greenpool.lab.servers.host import free_port, wait_until
from greenpool.lab.servers.postgres import CommandFailed
from tests.support.client import Client, ServerError, sqlstates
from tests.support.fleet import KEY, SLEEP, Canned, etcd_parameters, start_all, status
from tests.support.marks import long

FOLLOW = {"failover_method": "follow", "pool_mode": "transaction", "worker_processes": 1}


def listed(member):
    with (
        suppress(OSError),
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{member.url}/cluster") as reply,
    ):
        return {each["name"]: each for each in json.load(reply)["members"]}
    return {}


def settle(members):
    """The leader and the synchronous standby."""

    def roles():
        running = {
            each["role"]: name for name, each in listed(members[0]).items() if each["state"] in ("running", "streaming")
        }
        return running.keys() >= {"leader", "sync_standby"} and running

    found = wait_until(roles, "Patroni to have a leader and a synchronous standby", 120)
    return [next(member for member in members if member.name == found[role]) for role in ("leader", "sync_standby")]


@pytest.fixture(scope="module")
def pair(make_patroni):
    members = [make_patroni("one"), make_patroni("two")]
    settle(members)[0].psql("CREATE TABLE writes (id int PRIMARY KEY)")
    return members


def ports(instance):
    return {node["port"]: node for node in status(instance)["nodes"] if node["serving"]}


def readers(instance):
    found = set()
    for _ in range(30):
        with Client(instance) as client:
            found.add(int(client.value("SELECT inet_server_port()")))
    return found


def writer(instance):
    with Client(instance) as client:
        return int(client.value("SELECT inet_server_port() WHERE txid_current() > 0"))


@long
def test_a_member_is_added_without_an_edit_and_every_instance_numbers_them_alike(pair, make_patroni, etcd, proxy):
    leader, standby = settle(pair)
    instances = start_all(
        proxy,
        [],
        [{}, {}],
        **FOLLOW,
        **etcd_parameters([etcd]) | {"wd_heartbeat_deadtime": 30},
        patroni_urls=standby.url,
    )
    for instance in instances:
        wait_until(lambda instance=instance: len(ports(instance)) == 2, "both nodes")
        assert writer(instance) == leader.port

    third = make_patroni("three", noloadbalance=True, nosync=True)
    for instance in instances:
        wait_until(lambda instance=instance: third.port in ports(instance), "the new replica", 120)
        assert ports(instance)[third.port]["weight"] == 0 and readers(instance) == {leader.port, standby.port}
    assert status(instances[0])["patroni"]["members"] == status(instances[1])["patroni"]["members"]
    assert "three is tagged noloadbalance" in instances[0].command("status").stdout

    third.configure([etcd.url], {"nosync": True}).send(1)  # SIGHUP
    wait_until(lambda: third.port in readers(instances[1]), "reads once the tag has gone")
    instances[1].reload()
    assert third.port in readers(instances[1])

    third.stop()


def test_a_switchover_under_load_costs_idle_sessions_nothing_and_loses_no_write(pair, proxy, connect):
    old, new = settle(pair)
    instance = proxy([], **FOLLOW, patroni_urls=f"http://127.0.0.1:{free_port()}, {old.url}")
    idle = [connect(instance) for _ in range(10)]
    for number, client in enumerate(idle):
        client.query(f"SET work_mem = '{100 + number}kB'")
        client.query("PREPARE p AS SELECT current_setting('work_mem'), inet_server_port() WHERE txid_current() > 0")
    acknowledged, errors, done = {}, set(), threading.Event()

    def write(first):
        with Client(instance) as client:
            for number in range(first, 10**9, 4):
                if done.wait(0.01):
                    return
                try:
                    acknowledged[number] = client.value(
                        f"INSERT INTO writes VALUES ({number}) RETURNING inet_server_port()"
                    )
                except ServerError as error:
                    errors.add(error.sqlstate)

    writers = [threading.Thread(target=write, args=(first,)) for first in range(4)]
    for thread in writers:
        thread.start()
    try:
        wait_until(lambda: len(acknowledged) > 20)
        old.ctl("switchover", "--force", "--candidate", new.name)
        wait_until(lambda: list(acknowledged.values()).count(str(new.port)) > 20, "writes on the new primary", 60)
        assert all(thread.is_alive() for thread in writers), "even the busy sessions live"
    finally:
        done.set()
        for thread in writers:
            thread.join()
    assert errors <= {"08007", "40001"}, "only a write that was on its way may fail"
    assert [client.query("EXECUTE p") for client in idle] == [[(f"{100 + n}kB", str(new.port))] for n in range(10)]
    assert set(map(int, new.psql("SELECT id FROM writes").split())) >= acknowledged.keys()
    wait_until(lambda: old.port in ports(instance), "the old primary to serve as a standby", 60)


@long
def test_in_a_pause_patroni_can_be_stopped_and_no_node_goes(pair, proxy):
    leader, standby = settle(pair)
    instance = proxy([], **FOLLOW, patroni_urls=leader.url)
    leader.ctl("pause", "--wait")
    try:
        wait_until(lambda: status(instance)["patroni"]["paused"], "the pause to show")
        leader.stop()
        wait_until(lambda: leader.name not in listed(standby), "Patroni to forget its leader", 60)
        assert fetch(standby.url, None).paused and not fetch(standby.url, None).leader
        assert leader.postmaster(), "in a pause, Patroni leaves PostgreSQL running"
        wait_until(lambda: status(instance)["patroni"]["problems"], "greenpool to miss the one URL that it was given")
        assert writer(instance) == leader.port and len(ports(instance)) == 2

        instance.stop()
        instance.start()
        assert writer(instance) == leader.port, "it starts from the members that it stored"
    finally:
        leader.start()
        wait_until(lambda: listed(standby).get(leader.name, {}).get("role") == "leader", "the leader's return", 60)
        with suppress(CommandFailed, UserError):
            leader.ctl("resume", "--wait")


def test_members_of_the_built_in_watchdog_follow_patroni_and_pass_cancels_on(cluster, proxy, connect):
    listed = [
        {"name": server.name, "role": role, "host": server.host, "port": server.port}
        for server, role in zip(cluster.servers, ("leader", "replica"), strict=True)
    ]
    watchdog = {"use_watchdog": True, "wd_heartbeat_deadtime": 3, "wd_authkey": KEY}
    for number in (0, 1):
        watchdog |= {f"hostname{number}": "127.0.0.1", f"wd_port{number}": free_port()}
    with Canned({"members": listed}) as patroni:
        own = [{"files": {"pgpool_node_id": f"{number}\n"}} for number in (0, 1)]
        first, second = start_all(proxy, [], own, **FOLLOW, **watchdog, patroni_urls=patroni.url)
        wait_until(lambda: len(ports(first)) == len(ports(second)) == 2, "both nodes on both members", 60)
    client = connect(first)
    client.begin(SLEEP)
    client.until("N")
    connect(second, login=False).cancel(client.key)
    assert sqlstates(client.until()) == ["57014"]


def test_a_server_that_patroni_does_not_name_gets_no_write(make_cluster, proxy):
    cluster = make_cluster(1)
    primary, standby = cluster.servers

    def report(leader):
        roles = {server: "leader" if server is leader else "replica" for server in cluster.servers}
        return {
            "members": [{"name": s.name, "role": role, "host": s.host, "port": s.port} for s, role in roles.items()]
        }

    with Canned(report(primary)) as patroni:
        instance = proxy([], **FOLLOW, patroni_urls=patroni.url)
        assert writer(instance) == primary.port
        patroni.body = report(standby)
        asked = patroni.requests
        wait_until(lambda: patroni.requests > asked + 1)
        assert writer(instance) == primary.port, "Patroni's word alone moves nothing"

        patroni.body = report(primary)
        wait_until(lambda: status(instance)["patroni"]["leader"] == primary.name)
        standby.psql("SELECT pg_promote()")
        wait_until(lambda: standby.port not in ports(instance), "the false primary to be put out")
        assert writer(instance) == primary.port

        patroni.body = report(standby)
        wait_until(lambda: writer(instance) == standby.port, "both words together to move the writes")
        patroni.body = {"members": report(standby)["members"][1:], "pause": True}
        assert wait_until(lambda: (now := status(instance))["patroni"]["paused"] and len(now["nodes"])) == 2
        patroni.body = {**patroni.body, "pause": False}
        wait_until(lambda: [node["port"] for node in status(instance)["nodes"]] == [standby.port], "the old one to go")
        with Client(instance) as client:
            assert str(primary.port) not in {row["port"] for row in client.table("SHOW pool_nodes")}

"""Instances under wd_arbiter = etcd, on the loopback interface."""

import signal
from contextlib import suppress

import pytest

from greenpool.errors import UserError
from greenpool.lab.servers import host as machine
from greenpool.lab.servers.host import wait_until
from tests.support.client import ServerError
from tests.support.fleet import call, control_of, etcd_parameters, in_touch, start_all, status
from tests.support.marks import long

READ = "SELECT inet_server_port()"
WRITE = "SELECT inet_server_port() WHERE txid_current() > 0"
FAILOVER = {
    "failover_method": "builtin",
    "health_check_period": 1,
    "sr_check_period": 1,
    "recovery_user": "postgres",
    "synchronous_mode": "off",
}


def members(instance):
    return status(instance)["watchdog"]


def leader_of(instances):
    def sole():
        leading = [each for each in instances if members(each)["WatchdogNodes"][0]["StateName"] == "LEADER"]
        return len(leading) == 1 and all(members(each)["Serving"] for each in instances) and leading[0]

    return wait_until(sole, "one leader", 60)


def test_members_find_each_other_and_share_one_view_one_leader_and_its_commands(etcd, proxy, cluster, tmp_path):
    log = tmp_path / "escalations"
    hooks = {"wd_escalation_command": f"echo up >> {log}", "wd_de_escalation_command": f"echo down >> {log}"}
    parameters = {**etcd_parameters([etcd]), "wd_heartbeat_deadtime": 30}  # nothing here waits for a lease
    shared = {"max_db_connections": 8, "fleet_share_connections": True}
    instances = start_all(proxy, cluster, [{}, {}], **parameters, **hooks, **shared)
    leader = leader_of(instances)
    (other,) = set(instances) - {leader}
    in_touch(instances)
    text = other.command("status").stdout
    assert f"present (etcd at {etcd.url})" in text and "leader" in text and "Writes:     served" in text
    assert "standby" in other.command("members").stdout

    call(other, "detach", 1, False)
    assert [status(each)["nodes"][1]["status"] for each in instances] == ["down", "down"]
    etcd.ctl("del", "--prefix", parameters["wd_etcd_prefix"])
    wait_until(lambda: '"attached": [0]' in etcd.ctl("get", f"{parameters['wd_etcd_prefix']}view"), "the view's return")

    leader = leader_of(instances)
    (other,) = set(instances) - {leader}
    call(leader, "drain", True, False)
    wait_until(lambda: leader_of(instances) is other, "a drained member to step down")
    call(leader, "drain", False, False)
    machine.send_signal([control_of(other)], signal.SIGKILL)
    leader_of(instances).stop()
    (last,) = (each for each in instances if each.processes())
    assert leader_of([last]) and [node["StateName"] for node in members(last)["WatchdogNodes"]] == [
        "LEADER",
        "SHUTDOWN",
    ]
    assert status(last)["fleet"]["share"]["held_for_lost"] == 0, "one that stops gives its share back itself"
    call(last, "attach", 1, False)
    assert last.psql(WRITE) == str(cluster.primary.port)
    wait_until(lambda: log.read_text().split().count("up") == log.read_text().split().count("down") + 1)


@long
def test_a_key_that_cannot_be_read_stops_writes_and_frees_the_lead_until_it_has_gone(etcd, proxy, cluster):
    parameters = etcd_parameters([etcd])
    (instance,) = start_all(proxy, cluster, [{}], **parameters)
    prefix = parameters["wd_etcd_prefix"]
    leader_of([instance])
    etcd.ctl("put", f"{prefix}shares", '{"format": 2}')
    wait_until(lambda: not members(instance)["Serving"] and not etcd.ctl("get", f"{prefix}leader"))
    assert '"shares" under wd_etcd_prefix cannot be used: it has format 2' in instance.command("status").stdout
    etcd.ctl("del", f"{prefix}shares")
    assert leader_of([instance]).psql(WRITE) == str(cluster.primary.port)


@long
def test_without_etcd_reads_go_on_and_nothing_is_written_or_promoted_until_it_returns(
    make_etcd, make_cluster, proxy, connect
):
    (etcd,) = make_etcd()
    cluster = make_cluster(1)
    primary, standby = cluster.servers
    shared = {
        "max_db_connections": 4,
        "fleet_share_connections": True,
        "backend_weight0": 0,
        "read_your_writes": "all",
        "pool_mode": "transaction",
    }
    instances = start_all(
        proxy, cluster, [{}, {}], **etcd_parameters([etcd]), **FAILOVER, **shared, failover_wait_timeout=1
    )
    leader_of(instances)
    wait_until(lambda: [status(each)["fleet"]["share"]["ours"] for each in instances] == [2, 2])
    client = connect(instances[0])
    assert client.value(WRITE) == str(primary.port)

    etcd.send(signal.SIGSTOP)
    wait_until(lambda: not any(members(each)["Serving"] for each in instances), "the leases to run out")
    assert client.error(WRITE) == "57P03"
    for reader in (client, connect(instances[1])):
        wait_until(lambda reader=reader: reader.error(READ) is None, "the standby to count as fresh")
        assert reader.value(READ) == str(standby.port)
    with pytest.raises(UserError, match="without etcd"):
        call(instances[0], "detach", 1, False)
    primary.stop("immediate")
    wait_until(lambda: all(status(each)["nodes"][0]["status"] == "quarantine" for each in instances))
    assert client.error(WRITE) and standby.psql("SELECT pg_is_in_recovery()") == "t"

    etcd.kill()
    etcd.start()
    wait_until(lambda: client.error(WRITE) is None, "a new primary", 60)
    assert client.value(WRITE) == instances[1].psql(WRITE) == str(standby.port)


@long
def test_the_budget_follows_the_live_instances_and_is_never_passed(etcd, make_cluster, proxy, connect):
    cluster = make_cluster(0)
    cluster.primary.psql("CREATE ROLE app LOGIN")
    parameters = {**etcd_parameters([etcd]), "max_db_connections": 6, "fleet_share_connections": True}
    parameters |= {"pool_mode": "transaction", "query_wait_timeout": 0.3}
    counter = connect(cluster.primary)

    def open_on_server():
        count = int(counter.value("SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'"))
        assert count <= 6
        return count

    def share(instance):
        open_on_server()
        return status(instance)["fleet"]["share"]

    def occupy(instance):
        """As many open transactions as it will serve."""
        clients = []
        with suppress(ServerError):
            while (client := connect(instance, user="app")).error("BEGIN; SELECT txid_current()") is None:
                clients.append(client)
        return clients

    (first,) = start_all(proxy, cluster, [{}], **parameters)
    wait_until(lambda: share(first)["ours"] == 6 and members(first)["Serving"])
    busy = occupy(first)
    assert len(busy) == open_on_server() == 6

    (second,) = start_all(proxy, cluster, [{}], **parameters)
    wait_until(lambda: share(first)["ours"] == 3 and members(second)["Serving"])
    assert share(second)["ours"] == 0 and not occupy(second), "no transaction is cut short for the newcomer"
    for client in busy:
        client.query("COMMIT")
    wait_until(lambda: share(second)["ours"] == 3, "the newcomer's share")
    assert len(occupy(second)) == 3 and open_on_server() == 6

    assert second.command("restart", "--online").returncode == 0
    assert share(first) == {"budget": 6, "ours": 3, "held_for_lost": 0} and len(members(first)["WatchdogNodes"]) == 2

    machine.send_signal(second.processes(), signal.SIGSTOP)
    wait_until(lambda: share(first)["held_for_lost"] == 3, "the frozen one to count as lost", 60)
    leader_of([first])
    assert len(occupy(first)) == 3, "the server still has the frozen one's connections"
    second.kill()
    wait_until(lambda: share(first)["ours"] == 6, "its share to return", 60)
    assert len(occupy(first)) == 3

"""Half of the members take writes only while they can know that their view is current."""

import sys

from greenpool.lab.clients import Writer
from greenpool.lab.drill import late_writes
from greenpool.lab.servers.host import wait_until
from tests.support.marks import long
from tests.system.watchdog.test_scenarios import await_service, other_proxy


@long
def test_a_host_that_boots_and_cannot_hear_its_peer_acknowledges_no_write(make_pair):
    ha = make_pair("", enable_consensus_with_half_votes=False, failover_wait_timeout=1)
    old = ha.primary()
    new = other_proxy(ha, old)
    old.kill()
    wait_until(lambda: ha.proxies[new].command("serve-alone", "--yes").returncode == 0, "the quorum to be missed")
    assert ha.primary() is new
    ha.lab.cut(old, new)
    ha.databases[old].start()
    ha.proxies[old].start(wait=False)
    wait_until(lambda: "cannot know that its view is current" in ha.proxies[old].command("status").stdout, "status", 60)
    with Writer(old, old.address, 0.2) as insider:
        wait_until(lambda: len(insider.attempts) > 30, "more attempts than a lease lasts", 60)
        assert not insider.served()
        ha.lab.heal()
        await_service(insider, new.name)
    assert {attempt.server for attempt in insider.served()} == {new.name}


@long
def test_a_host_that_was_away_and_serves_alone_does_not_promote_its_stale_standby(make_pair):
    ha = make_pair("", enable_consensus_with_half_votes=False, failover_wait_timeout=1)
    old = ha.primary()
    away = other_proxy(ha, old)

    def serve_alone(site):
        wait_until(lambda: ha.proxies[site].command("serve-alone", "--yes").returncode == 0, "the quorum to be missed")

    ha.power_off(away)
    serve_alone(old)
    wait_until(lambda: ha.primary_through(ha.address), "a commit that the standby lacks", 60)
    ha.power_off(old)
    ha.boot(away)
    serve_alone(away)
    wait_until(lambda: "may lack acknowledged commits" in ha.proxies[away].status().get("problem", ""), "a refusal", 60)
    assert ha.databases[away].psql("SELECT pg_is_in_recovery()") == "t"
    assert ha.proxies[away].command("promote", "1", "--accept-loss").returncode == 0
    assert ha.primary() is away


@long
def test_a_host_that_is_cut_off_from_its_gateway_stops_acknowledging_its_own_clients(make_pair, lab, tmp_path):
    gateway = lab.site("gateway", 1)
    script = tmp_path / "knock.py"  # as slow to fail as ping, which not every machine has
    script.write_text("import socket, sys; socket.create_connection((sys.argv[1], 7), 12)")
    knock = f"{sys.executable} {script} %h"
    with gateway.new_socket(gateway.address) as listener:
        listener.bind((gateway.address, 7))
        listener.listen(1000)
        ha = make_pair("", trusted_servers=gateway.address, trusted_server_command=knock)
        old = ha.primary()
        new = other_proxy(ha, old)
        with Writer(old, old.address, 0.05) as insider, Writer(ha.client, new.address, 0.05) as outsider:
            await_service(insider, old.name)
            ha.lab.isolate(old)
            await_service(outsider, new.name)
            wait_until(lambda: "none of the trusted_servers answers" in ha.proxies[old].log(), "the check to fail", 60)
            ha.lab.heal()
            await_service(insider, new.name)
    assert late_writes(insider.served() + outsider.served()) == 0

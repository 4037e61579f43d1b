"""The parameters of etcd, Patroni and the fleet, and the roster that takes the place of the declared nodes."""

import json
import os

import pytest

from greenpool.config import ConfigError
from greenpool.config.loader import with_roster
from greenpool.config.roster import RosterEntry, roster_path, roster_to_json
from tests.support.mutation import FUZZ_SCALE, mutate, seeded

ETCD = {"use_watchdog": True, "wd_arbiter": "etcd", "wd_etcd_endpoints": "e1", "wd_authkey": "k"}
PATRONI = {"patroni_urls": "p1", "failover_method": "follow"}
ROSTER = (RosterEntry(0, "a", "192.0.2.1", 5432), RosterEntry(2, "b", "192.0.2.2", 5432, balanced=False))


def test_urls_and_networks_are_read_as_people_write_them(read_config):
    settings = read_config(
        **{**PATRONI, "patroni_urls": "p1, http://P2:80/, https://[2001:db8::1]"},
        proxy_protocol_from="192.0.2.5, 10.1.0.0/16,2001:db8::/32",
    ).settings
    assert settings.patroni_urls == ("http://p1:8008", "http://p2:80", "https://[2001:db8::1]:8008")
    assert list(map(str, settings.proxy_protocol_from)) == ["192.0.2.5/32", "10.1.0.0/16", "2001:db8::/32"]
    assert read_config(proxy_protocol_from="none").settings.proxy_protocol_from == ()


def test_etcd_needs_no_list_of_members(read_config):
    config = read_config(**ETCD)
    assert config.settings.wd_etcd_endpoints == ("http://e1:2379",) and not config.warnings


@pytest.mark.parametrize(
    ("parameters", "complaint"),
    [
        ({"wd_arbiter": "etcd"}, "needs use_watchdog = on"),
        ({**ETCD, "wd_etcd_endpoints": ""}, "needs wd_etcd_endpoints"),
        ({**ETCD, "wd_authkey": ""}, "needs wd_authkey"),
        ({**ETCD, "wd_etcd_prefix": "/"}, "must name something"),
        ({**ETCD, "wd_heartbeat_deadtime": 2}, "at least 3 s"),
        ({**ETCD, "wd_etcd_endpoints": "e1:http"}, "allowed: http://host:port"),
        ({**ETCD, "wd_etcd_endpoints": "unix://e1"}, "allowed: http://host:port"),
        ({**ETCD, "wd_etcd_endpoints": "http://me:hunter2@e1"}, "has a login before it"),
        ({**ETCD, "wd_etcd_ca_cert": "pgpool.conf"}, "does not use TLS"),
        ({**ETCD, "wd_etcd_endpoints": "https://e1", "wd_etcd_cert": "pgpool.conf"}, "must be set together"),
        ({**ETCD, "fleet_peers": "a,b"}, "for instances without a watchdog"),
        ({"patroni_urls": "p1"}, "needs failover_method = follow"),
        ({**PATRONI, "patroni_urls": "https://p1", "patroni_ca_cert": "absent"}, "is not a file"),
        ({"fleet_peers": "a,b"}, "needs wd_authkey"),
        ({"fleet_peers": "a:0", "wd_authkey": "k"}, "allowed: host or host:port"),
        ({"fleet_share_connections": True, "max_db_connections": 9}, "needs other instances"),
        ({"fleet_share_connections": True, "fleet_peers": "a", "wd_authkey": "k"}, "needs max_db_connections"),
        ({"proxy_protocol_from": "10.1.2.3/16"}, "addresses or networks"),
        ({"proxy_protocol_from": "balancer"}, "addresses or networks"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(read_config, parameters, complaint):
    with pytest.raises(ConfigError, match=complaint) as caught:
        read_config(**parameters)
    assert "hunter2" not in str(caught.value)


def test_what_has_no_effect_or_trusts_everyone_is_told(read_config):
    warnings = "\n".join(read_config(wd_etcd_user="u", fleet_port=1234, proxy_protocol_from="0.0.0.0/0").warnings)
    assert all(text in warnings for text in ("wd_etcd_user has no effect", "fleet_port has no", "any client can claim"))


def test_a_roster_outlives_a_reload_and_takes_new_weights_from_it(read_config):
    running = with_roster(read_config(**PATRONI, backend_weight0=3), ROSTER)
    assert {n: (b.host, b.weight) for n, b in running.settings.backends.items()} == {
        0: ("192.0.2.1", 3),
        2: ("192.0.2.2", 0),
    }
    reloaded = read_config(running, **PATRONI, backend_weight0=5)
    assert [backend.weight for backend in reloaded.settings.backends.values()] == [5, 0]
    assert not reloaded.needs_restart


def test_a_stored_roster_is_used_only_if_it_is_ours_and_whole(read_config):
    path = roster_path(read_config(**PATRONI).settings)
    stored = json.dumps({**roster_to_json(ROSTER), "urls": ["http://p1:8008"]}).encode()
    path.write_bytes(stored)
    assert read_config(**PATRONI).roster == ROSTER
    assert read_config(**{**PATRONI, "patroni_urls": "another"}).roster == ()
    rng = seeded()
    for _ in range(50 * FUZZ_SCALE):
        path.write_bytes(mutate(rng, stored, [b"null", b"-1", b"[]"]))
        assert read_config(**PATRONI).settings.backends
    if os.geteuid() == 0:
        path.write_bytes(stored)
        os.chown(path, 65534, -1)
        assert read_config(**PATRONI).roster == ()

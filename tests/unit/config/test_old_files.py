"""Files written for Pgpool-II 3.7 to 4.6 keep their meaning."""

import pytest

from greenpool.config import Member
from greenpool.config.legacy import RENAMED
from greenpool.config.reader import read_settings


@pytest.mark.parametrize(("old", "new"), RENAMED.items())
def test_an_old_name_applies_and_the_new_one_is_named(read, old, new):
    value = "10.0.0.9" if new == "delegate_ip" else "0"
    config = read(f"{old} = '{value}'")
    assert config.settings == read(f"{new} = '{value}'").settings
    assert any(f"{old}: is now called {new}" in warning for warning in config.warnings)


def test_the_new_name_wins_over_the_old_one(read):
    config = read("work_dir = '/new'\nlogdir = '/old'")
    assert str(config.settings.work_dir) == "/new" and "is ignored" in config.warnings[0]


def test_old_values(read):
    settings = read("backend_flag0 = ALWAYS_MASTER\nrelcache_query_target = master\ncheck_temp_table = off").settings
    assert settings.backends[0].always_primary
    assert (settings.relcache_query_target, settings.check_temp_table) == ("primary", "none")


@pytest.mark.parametrize(
    ("text", "mode"),
    [
        ("master_slave_mode = on", "streaming_replication"),
        ("master_slave_mode = on\nmaster_slave_sub_mode = 'logical'", "logical_replication"),
        ("master_slave_sub_mode = 'slony'\nmaster_slave_mode = on", "slony"),
        ("replication_mode = off\nmaster_slave_mode = off\nmaster_slave_sub_mode = 'stream'", "raw"),
        ("replication_mode = off", "streaming_replication"),
        ("backend_clustering_mode = 'streaming_replication'\nmaster_slave_mode = off", "streaming_replication"),
    ],
)
def test_the_mode(read, text, mode):
    assert read(text).settings.backend_clustering_mode == mode


def test_native_replication_is_refused_by_its_old_name_too(refusal):
    assert refusal("replication_mode = on").startswith("pgpool.conf:1: replication_mode: on means native_replication")


def test_balancing_keeps_its_old_default_in_an_old_file(read):
    assert not read("master_slave_mode = on").settings.load_balance_mode
    assert read("master_slave_mode = on\nload_balance_mode = on").settings.load_balance_mode


def old_member_file(folder, me, others):
    lines = [f"wd_hostname = '{me}'", "wd_port = 9000", "port = 5433", "wd_heartbeat_port = 9694"]
    for index, other in enumerate(others):
        lines += [f"other_pgpool_hostname{index} = '{other}'", f"other_pgpool_port{index} = 5433"]
        lines += [f"other_wd_port{index} = 9000", f"heartbeat_destination{index} = '{other}'"]
        lines += [f"heartbeat_destination_port{index} = 9694"]
    (path := folder / f"{me}.conf").write_text("\n".join(lines))
    return path


def test_members_without_ids_are_numbered_alike_by_all(tmp_path):
    files = [old_member_file(tmp_path, me, others) for me, others in (("a", "cb"), ("b", "ca"), ("c", "ab"))]
    for number, reading in enumerate(map(read_settings, files)):
        assert reading.settings.node_id == number
        assert list(reading.settings.members.values()) == [
            Member(index, host, 9000, 5433, False, (host,), 9694) for index, host in enumerate("abc")
        ]
    assert any("other_wd_port1: is now wd_port1" in str(finding) for finding in reading.findings)


def test_a_peer_keeps_all_its_heartbeat_addresses(tmp_path):
    path = old_member_file(tmp_path, "b", "a")
    path.write_text(f"{path.read_text()}\nheartbeat_destination1 = '10.1.0.1'\nheartbeat_device0 = eth0")
    peer = read_settings(path).settings.members[0]
    assert (peer.heartbeat_hosts, peer.heartbeat_devices) == (("a", "10.1.0.1"), ("eth0",))


def test_todays_members_take_their_id_from_its_file(tmp_path):
    (path := tmp_path / "pgpool.conf").write_text("use_watchdog = on\nhostname1 = 'b'\nwd_port1 = 9000")
    assert any("pgpool_node_id: cannot be read" in str(finding) for finding in read_settings(path).findings)
    (tmp_path / "pgpool_node_id").write_bytes(b"\xef\xbb\xbf1\r\n")
    settings = read_settings(path).settings
    assert (settings.node_id, settings.members) == (1, {1: Member(1, "b", 9000)})

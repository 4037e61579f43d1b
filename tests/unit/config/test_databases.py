"""Database entries in pools.conf, and the clusters that they form."""

import pytest

from greenpool.config.databases import MAX_CLUSTERS, Host

ENTRIES = """
[*]
host = far
port = 6000
user = app
password = "s#1, 2"
[shop]
Host = db1, db2
dbname = shop_v2
[legacy]
user = old
pool_size = 3
[turns]
host = db1,::1
port = 5433, 5434
load_balance_hosts = round-robin
[sized]
pool_size = 4
"""


@pytest.fixture
def config(read, tmp_path):
    (tmp_path / "pools.conf").write_text(ENTRIES, newline="\r\n")
    return read("backend_clustering_mode = raw\nfailover_command = 'promote'\nhealth_check_period0 = 5")


def test_a_section_takes_from_the_star_what_it_does_not_say(config):
    shop, legacy = config.entry("shop"), config.entry("legacy")
    assert (shop.hosts, shop.user, shop.password) == ((Host("db1"), Host("db2")), "app", "s#1, 2")
    assert (legacy.hosts, legacy.user, legacy.password) == ((Host("far", 6000),), "old", None)
    assert config.entry("sized") is config.entry("other") is config.databases["*"]
    assert [config.pool_options(name, "u").size for name in ("legacy", "sized", "other")] == [3, 4, 20]
    assert "s#1" not in repr(config)


def test_hosts_are_one_cluster_unless_they_take_turns(config):
    assert list(config.clusters) == ["far:6000", "db1:5432,db2:5432", "db1:5433", "[::1]:5434"]


def test_a_cluster_has_nothing_of_the_nodes_and_scripts_of_pgpool_conf(config):
    settings = config.for_cluster("db1:5432,db2:5432").settings
    assert [backend.host for backend in settings.backends.values()] == ["db1", "db2"]
    assert (settings.failover_method, settings.failover_command) == ("follow", "")
    assert (settings.backend_clustering_mode, settings.for_node("health_check_period", 0)) == (
        "streaming_replication",
        0,
    )
    assert (settings.sr_check_user, settings.sr_check_database) == ("app", "shop_v2")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[a]\nhost = x, y\nport = 1, 2, 3", "2: a: has 3 ports for 2 host(s)"),
        ("[a]\nport = 70000", '2: a: port: "70000" is out of range'),
        ("[a]\nuser = u\npassword = hid#den", "3: password: has a comma or a #; put the whole value in quotes"),
        ("[a]\nconnect_query = SET search_path = a, b", "2: connect_query: has a comma"),
        ("[a]\n[[u]]\nhost = x", "3: host: belongs to the [database]"),
        ("[pgbouncer]\nhost = x", '2: host: "pgbouncer" is the name of the console'),
        ("[*]\ntarget_session_attrs = standby\n[a]\ndbname = b", '2: *: target_session_attrs: "standby" is not valid'),
    ],
)
def test_errors_name_the_line_and_no_password(refusal, tmp_path, text, said):
    (tmp_path / "pools.conf").write_text(text)
    assert refusal("").startswith(f"pools.conf:{said}")
    assert "hid" not in refusal("")


def test_too_many_clusters_are_refused(refusal, tmp_path):
    (tmp_path / "pools.conf").write_text("".join(f"[d{n}]\nhost = h{n}\n" for n in range(MAX_CLUSTERS + 1)))
    assert f"at most {MAX_CLUSTERS} are allowed" in refusal("")

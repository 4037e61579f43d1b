"""What a reload changes, and what it must leave."""


def test_restart_only_values_stay_and_are_listed(read):
    running = read("port = 2000\ndefault_pool_size = 5\nlog_statement = on")
    reloaded = read("port = 2001\ndefault_pool_size = 6", running)
    settings = reloaded.settings
    assert (settings.port, settings.default_pool_size, settings.log_statement) == (2000, 6, False)
    assert reloaded.needs_restart == ("port",)
    assert read("port = 2001", reloaded).needs_restart == ("port",)
    assert read("port = 2000", reloaded).needs_restart == ()


def test_nodes_come_go_and_change_weight(read):
    reloaded = read("backend_weight0 = 3\nbackend_port2 = 5434", read("backend_port1 = 5433"))
    assert {node.id: node.weight for node in reloaded.settings.backends.values()} == {0: 3, 2: 0}
    assert reloaded.needs_restart == ()


def test_a_node_is_not_pointed_at_another_server(read):
    reloaded = read("backend_hostname0 = 'new'\nbackend_weight0 = 2", read("backend_hostname0 = 'old'"))
    assert (reloaded.settings.backends[0].host, reloaded.settings.backends[0].weight) == ("old", 2)
    assert reloaded.needs_restart == ("backend_hostname0",)


def test_the_watchdogs_members_stay(read):
    running = read("wd_port0 = 9000")
    reloaded = read("wd_port1 = 9001", running)
    assert reloaded.settings.members == running.settings.members
    assert reloaded.needs_restart == ("wd_port0", "wd_port1")

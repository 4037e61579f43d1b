"""What the supervisor imports for its children. Each test has an interpreter of its own."""

import json
import subprocess
import sys

import pytest

# It goes the server's way as far as the fork, and then a child's way.
SERVER = """
import json, os, sys, types
from greenpool.cli import main, server
server.start = lambda args: 0
main.main(["-n", "-f", "pgpool.conf"])
import greenpool.runtime.supervisor.start
from greenpool.config import Settings
from greenpool.runtime.supervisor.preload import preload

pids, getpid = [], os.getpid
os.getpid = lambda: pids.append(sys._getframe(1).f_globals["__name__"]) or getpid()
preload(types.SimpleNamespace(hba=(), settings=Settings()))
os.getpid = getpid
import gevent.monkey
found = {"hub": repr(sys.modules["gevent._hub_local"].get_hub_if_exists()), "pids": pids}
gevent.monkey.patch_all(ssl=False)
found["modules"] = list(sys.modules)

saved = [items for name, items in gevent.monkey.saved.items() if name[0] != "_"]
replaced = {id(it) for items in saved for it in items.values() if callable(it)}
def kept(value, module):
    yield value
    if isinstance(value, types.FunctionType):
        yield from (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
    elif isinstance(value, type) and value.__module__ == module:
        yield from value.__bases__
        for member in vars(value).values():
            yield from kept(member, None)
found["unpatched"] = [
    f"{name}.{key}"
    for name, module in sys.modules.items() if name.startswith("greenpool.")
    for key, value in vars(module).items() if any(id(it) in replaced for it in kept(value, name))
]
print(json.dumps(found))
"""
UNUSED = (
    *("cryptography", "ldap3", "pamela", "pymemcache", "prometheus_client", "scapy", "pglast.enums.nodes"),
    *("http", "email", "difflib", "curses", "greenpool.lab", "greenpool.cli.nodes", "greenpool.admin.http"),
    *("greenpool.cluster.dcs.etcd", "greenpool.cluster.dcs.watchdog", "greenpool.cluster.patroni"),
    *("greenpool.cluster.peers.mesh", "greenpool.cluster.rejoin"),
)


def run(code, *arguments):
    return subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)


@pytest.fixture(scope="module")
def server():
    return json.loads(run(SERVER))


def test_only_what_the_configuration_uses_is_loaded(server):
    assert {"greenpool.runtime.worker.main", "greenpool.runtime.control"} <= set(server["modules"])
    assert [name for name in UNUSED if name in server["modules"]] == []


def test_children_inherit_no_hub_and_nothing_that_rests_on_the_supervisors_pid(server):
    assert server["hub"] == "None"
    assert [name for name in server["pids"] if name.startswith("greenpool")] == []


def test_nothing_keeps_what_gevent_replaces_unless_it_means_to(server):
    meant = ("greenpool.log.spool.", "greenpool.ipc.inbox.RawSocket")
    assert [name for name in server["unpatched"] if not name.startswith(meant)] == []


def test_what_a_child_allocates_does_not_land_between_the_shared_objects():
    code = """
from greenpool.runtime.supervisor import heap
shared = [bytes(200) for _ in range(2000)][::2]
pages = {id(each) >> 12 for each in shared}
heap.prepare_for_forks()
print(sum(id(each) >> 12 in pages for each in [bytes(200) for _ in range(1000)]))"""
    assert int(run(code)) < 50  # or nearly all of them would


def test_a_late_import_gets_the_version_that_was_there_at_the_start(tmp_path):
    (tmp_path / "package/inner").mkdir(parents=True)
    for name in ("__init__", "same", "changed", "inner/__init__", "inner/removed"):
        (tmp_path / f"package/{name}.py").write_text(f"WHAT = 'old {name}'")
    code = """
import pathlib, shutil, sys
from greenpool.runtime.supervisor.kept_sources import KeptSources
sys.path.append(sys.argv[1])
folder = pathlib.Path(sys.argv[1], "package")
sys.meta_path.insert(0, KeptSources(folder))
(folder / "changed.py").write_text("WHAT = 'new'")
shutil.rmtree(folder / "inner")
from package import changed, same
from package.inner import removed
print(same.WHAT, changed.WHAT, removed.WHAT, sep=", ")"""
    assert run(code, tmp_path) == "old same, old changed, old inner/removed\n"

"""Runs clients direct and through greenpool, and prints what differs. The status is 1 if something new does."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from greenpool.errors import UserError
from greenpool.lab.servers.instance import Instance
from greenpool.lab.servers.postgres import PostgresCluster, program, run
from tests.system.drivers.compare import known
from tests.system.drivers.compare.clients import CLIENTS, DATABASE, Outcome, install_libraries

MODES = ("session", "transaction")
SERVER = {"max_connections": 300, "wal_level": "logical", "max_prepared_transactions": 100}
# The standby gets every read that it may.
PROXY = {"backend_weight0": 0, "standby_wait_timeout": 1000, "worker_processes": 2, "num_init_children": 100}
PROXY |= {"default_pool_size": 100, "max_db_connections": 250}
NOT_RUN = Outcome("not run")
# Some suites call made-up addresses and default ports. With a network of their own, they can reach only our servers.
ISOLATED = ["--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def read_options():
    parser = argparse.ArgumentParser(prog="scripts/clients", description=__doc__)
    parser.add_argument("clients", nargs="*", metavar="CLIENT", help=f"of {', '.join(CLIENTS)}; all by default")
    parser.add_argument("--mode", choices=MODES, help="only this pool mode")
    parser.add_argument("--again", action="store_true", help="run only the tests that differed last time")
    parser.add_argument("--work", type=Path, default=Path("build/clients"), help="for downloads, results and logs")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.clients) - set(CLIENTS):
        parser.error(f"there is no client {', '.join(unknown)}; choose from {', '.join(CLIENTS)}")
    options.clients, options.work = options.clients or list(CLIENTS), options.work.resolve()
    return options


def attempt(work, name, route, stem, only=None):
    """The outcomes on new servers, so that no run meets another's leavings."""
    with ExitStack() as stack:
        cluster = stack.enter_context(PostgresCluster(0 if route == "direct" else 1, SERVER))
        cluster.primary.psql(f"CREATE DATABASE {DATABASE}")
        cluster.primary.psql(CLIENTS[name].schema, DATABASE)
        cluster.catch_up()
        if route == "direct":
            return CLIENTS[name].run(work, cluster.primary, stem.with_suffix(".log"))
        instance = stack.enter_context(Instance(cluster.servers, {**PROXY, "pool_mode": route})).start()
        outcomes = CLIENTS[name].run(work, instance, stem.with_suffix(".log"), only)
        stem.with_suffix(".greenpool.log").write_text(log := instance.log())
        if crash := re.search("Traceback|internal error", log):
            outcomes["greenpool's log"] = Outcome("failed", log[crash.start() :][:4000])
        return outcomes


def load(stem):
    path = stem.with_suffix(".json")
    return {test: Outcome(*found) for test, found in json.loads(path.read_text()).items()} if path.exists() else {}


def save(stem, outcomes):
    stem.with_suffix(".json").write_text(json.dumps(outcomes, indent=1))
    return outcomes


def differences(direct, through):
    return [test for test in direct | through if direct.get(test, NOT_RUN).result != through.get(test, NOT_RUN).result]


def compare(options, name, results):
    """Prints the differences, and returns how many of them are new."""
    stem = results / f"{name}-direct"
    direct = load(stem) or attempt(options.work, name, "direct", stem)
    if direct.get("the end", NOT_RUN).result == "failed" or all(found.result != "passed" for found in direct.values()):
        print(f"{name}: does not work even direct; see {stem}.log")
        return 1
    save(stem, direct)
    new = 0
    for mode in [options.mode] if options.mode else MODES:
        stem = results / f"{name}-{mode}"
        through = load(stem) if options.again else {}
        if only := differences(direct, through):
            kept = {test: found for test, found in through.items() if test not in only}
            through = save(stem, kept | attempt(options.work, name, mode, stem, only if through else None))
        differing = differences(direct, through)
        tally = Counter(found.result if found.result in ("failed", "skipped") else "work" for found in direct.values())
        print(f"{name}, {mode} mode: {len(differing)} differ; direct, {dict(tally)}", flush=True)
        for test in differing:
            ours, theirs = through.get(test, NOT_RUN), direct.get(test, NOT_RUN)
            why = known.reason(name, mode, test)
            new += why is None
            said = why or f"NEW: {theirs.result[:80]} direct, {ours.result[:80]} through greenpool; see {stem}.json"
            print(f"    {test}\n        {said}", flush=True)
    return new


def main():
    options = read_options()
    if not options.isolated:
        options.work.mkdir(parents=True, exist_ok=True)
        install_libraries(options.work)
        for name in options.clients:
            CLIENTS[name].fetch(options.work)
        unshare = ["unshare", *(["--map-current-user", "--keep-caps"] if os.geteuid() else []), *ISOLATED]
        return subprocess.call([*unshare, sys.executable, "-m", __package__, *sys.argv[1:], "--isolated"])
    version = re.search(r"\d+", run([program("postgres"), "--version"]))[0]
    (results := options.work / f"postgresql-{version}").mkdir(exist_ok=True)
    return int(sum(compare(options, name, results) for name in options.clients) > 0)


try:
    sys.exit(main())
except (UserError, subprocess.CalledProcessError) as error:
    sys.exit(f"error: {error}")

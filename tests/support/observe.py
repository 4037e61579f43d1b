"""Ways to see what the proxy does from outside it: through /proc, and through PostgreSQL's views and log."""

import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from greenpool.lab.servers import host
from greenpool.lab.servers.postgres import program, run
from tests.support import messages, wait_until
from tests.support.client import Client


def worker_of(instance, client):
    """The pid of the process that holds the other end of this client's TCP connection."""
    ends = [f":{instance.port:04X}", f":{client.sock.getsockname()[1]:04X}"]

    def find():
        rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
        links = {f"socket:[{row[9]}]" for row in rows if [row[1][-5:], row[2][-5:]] == ends}
        return next((pid for pid in instance.processes() if links & set(descriptors(pid))), None)

    return wait_until(find, "a worker to hold the connection")


def descriptors(pid):
    links = []
    with suppress(OSError):
        for entry in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                links.append(os.readlink(entry))
    return links


@contextmanager
def stopped(pids):
    host.send_signal(pids, signal.SIGSTOP)
    try:
        at_rest = [], ["T"], ["Z"]  # one that has just ended stays a zombie while its parent is stopped
        wait_until(lambda: all(host.process_status(pid)[:1] in at_rest for pid in pids), "processes to stop")
        yield
    finally:
        host.send_signal(pids, signal.SIGCONT)


def accepted(instance, avoiding=(), *arguments, **startup):
    """A client, not yet logged in, that none of the processes in `avoiding` has accepted."""
    with stopped(list(avoiding)):
        client = Client(instance, *arguments, login=False, **startup)
        client.send(messages.GSS_REQUEST)
        assert client.sock.recv(1) == b"N"
    return client


def workers(instance, count=2):
    assert "client_placement" in instance.parameters, "give the instance modes.SPREAD, or clients move between workers"
    pids = []
    while len(pids) < count:
        client = accepted(instance, pids)
        pids.append(worker_of(instance, client))
        client.vanish()
    return pids


def client_on(instance, worker, pids, *arguments, **startup):
    """A client of one chosen worker among `pids`."""
    client = accepted(instance, set(pids) - {worker}, *arguments, **startup)
    client.login()
    return client


def memory_kb(pid, field="RssAnon"):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def await_rest(pid):
    """Wait until the process has used no processor time for a while. One that spins never does."""

    def rests():
        before = host.process_status(pid)[11:13]
        time.sleep(0.3)  # the span being measured
        return host.process_status(pid)[11:13] == before

    wait_until(rests, f"process {pid} to use no processor time")


def backends(server, database, where="true"):
    """The pids of the server's client backends in a database."""
    sql = f"SELECT pid FROM pg_stat_activity WHERE datname = $1 AND backend_type = 'client backend' AND {where}"
    with Client(server) as observer:
        return [int(pid) for (pid,) in observer.query(sql, database)]


def await_sleeper(server, database):
    return wait_until(lambda: backends(server, database, "wait_event = 'PgSleep'"), "pg_sleep to run")[0]


def connection_counter(server, *databases):
    """A function that returns (most at once, all told) for the connections made since, by the server's log.

    Sampling pg_stat_activity would miss a connection too many that lasts a millisecond.
    """
    start = server.log_file.stat().st_size

    def count():
        live, peak, total = set(), 0, 0
        log = server.log_file.read_bytes()[start:].decode(errors="replace")
        for pid, database, event in re.findall(r"\[(\d+)\] \S*@(\S+) LOG:  (connection authorized|disconnection)", log):
            if event == "disconnection":
                live.discard(pid)
            elif database in databases:
                live.add(pid)
                peak, total = max(peak, len(live)), total + 1
        return peak, total

    return count


def waiting_clients(admin):
    return sum(int(row["cl_waiting"]) for row in admin.table("SHOW POOLS"))


def in_parallel(function, items):
    items = list(items)
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def tool(name, target, *arguments):
    """Run one of PostgreSQL's client programs against a server or an instance, and return its output."""
    return run([program(name), "-h", target.host, "-p", target.port, "-U", "postgres", *arguments])


def port_of(client, sql="SELECT current_setting('port')"):
    """Which node answers a plain read."""
    return int(client.query(sql)[0][0])


@contextmanager
def replay_paused(standby):
    standby.psql("SELECT pg_wal_replay_pause()")
    try:
        wait_until(lambda: standby.psql("SELECT pg_get_wal_replay_pause_state()") == "paused", "replay to pause")
        yield
    finally:
        standby.psql("SELECT pg_wal_replay_resume()")

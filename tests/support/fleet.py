import json
import secrets
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from greenpool.admin.pcp.client import Endpoint, PcpClient
from greenpool.errors import UserError
from greenpool.lab.fleet.services import missing
from greenpool.lab.servers import host as machine

KEY = "a secret of the tests"
SLEEP = "DO $$ BEGIN RAISE NOTICE 'asleep'; PERFORM pg_sleep(25); END $$"


def require_etcd():
    if reason := missing("etcd", "etcdctl"):
        pytest.skip(reason)


def etcd_parameters(members, prefix=None):
    return {
        "use_watchdog": True,
        "wd_arbiter": "etcd",
        "wd_etcd_endpoints": ",".join(member.url for member in members),
        "wd_etcd_prefix": prefix or f"/{secrets.token_hex(4)}/",
        "wd_heartbeat_deadtime": 3,
        "wd_authkey": KEY,
    }


def start_all(proxy, cluster, own, **common):
    """An instance for each dictionary in `own`, all starting at once."""
    instances = []
    for parameters in own:
        defaults = {"worker_processes": 1, "fleet_address": "127.0.0.1", "fleet_port": machine.free_port()}
        instances.append(instance := proxy(cluster, start=False, **{**defaults, **common, **parameters}))
        instance.configure(wd_ipc_socket_dir=instance.directory)
        instance.start(wait=False)
    for instance in instances:
        machine.wait_until(lambda instance=instance: " is ready, " in instance.log(), "greenpool to start", 60)
    return instances


def call(instance, name, *args):
    with PcpClient(Endpoint(str(instance.directory), instance.pcp_port)) as client:
        return client.call(name, *args)


def status(instance):
    def attempt():
        with suppress(UserError):  # its control process is being replaced
            return call(instance, "status")

    return machine.wait_until(attempt, "the status")


def in_touch(instances):
    def everyone(instance):
        fleet = status(instance)["fleet"]
        return fleet["hears_everyone"] and sum(peer["in_touch"] for peer in fleet["peers"]) == len(instances) - 1

    machine.wait_until(lambda: all(map(everyone, instances)), "the instances to be in touch")


def control_of(instance):
    def name(pid):
        with open(f"/proc/{pid}/comm") as file:
            return file.read().strip()

    return next(pid for pid in instance.processes() if name(pid) == "greenpool-ctl")


class Canned(ThreadingHTTPServer):
    """Answers every request with `status` and `body`, which is sent as JSON unless it is bytes."""

    daemon_threads = True

    def __init__(self, body, status=200, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.body, self.status, self.requests = body, status, 0
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = self.server.body
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
        self.server.requests += 1

    do_POST = do_GET

    def log_message(self, *_):
        pass

"""The watchdog's daemon on its own, with a stand-in for the control process."""

import json
import shutil
import signal
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress

from greenpool.lab.servers import host as machine
from greenpool.lab.servers.host import wait_until
from greenpool.lab.servers.instance import render

KEY = "a secret"


class LocalClient:
    """Speaks on the IPC socket, as an outside life check would."""

    def __init__(self, path):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(30)
        self.file = self.sock.makefile("rb")
        try:
            self.sock.connect(str(path))
        except OSError:
            self.__exit__()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()
        self.sock.close()

    def send(self, kind, **body):
        data = json.dumps(body).encode()
        self.sock.sendall(kind + struct.pack("!I", len(data)) + data)

    def receive(self):
        if len(header := self.file.read(5)) < 5:
            raise ConnectionError("closed")
        body = self.file.read(struct.unpack("!I", header[1:])[0])
        assert body.endswith(b"\0")
        return header[:1], json.loads(body[:-1])

    def ask(self, kind, **body):
        self.send(kind, **body)
        return self.receive()


def stand_in(path, ending):
    """A control process whose proxy always answers, and takes each view at once."""
    with suppress(OSError), LocalClient(path) as link:
        link.send(b"A")

        def follow():
            with suppress(OSError, ValueError):
                while True:
                    if (state := link.receive()[1]).get("version") != taken[0]:
                        taken[0] = state["version"]
                        link.send(b"A", op="took", version=taken[0])

        taken = [None]
        threading.Thread(target=follow, daemon=True).start()
        try:
            link.send(b"A", op="pulse")
            while not ending.wait(0.2):
                link.send(b"A", op="pulse")
        finally:
            link.sock.shutdown(socket.SHUT_RDWR)


class Daemon:
    def __init__(self, number, parameters, prefix=()):
        self.number, self.prefix = number, list(prefix)
        self.directory = machine.scratch_directory("wd")
        self.conf = self.directory / "pgpool.conf"
        self.parameters = {"wd_ipc_socket_dir": self.directory, "work_dir": self.directory}
        self.configure(**parameters)
        (self.directory / "pgpool_node_id").write_text(f"{number}\n")
        self.process = None
        self._ending = threading.Event()

    def configure(self, **parameters):
        self.parameters.update(parameters)
        self.conf.write_text(render(self.parameters))

    @property
    def port(self):
        return next(filter(None, map(self.parameters.get, (f"wd_port{self.number}", "wd_port", "port"))))

    @property
    def socket_path(self):
        return self.directory / f".s.PGPOOLWD_CMD.{self.port}"

    @property
    def state_file(self):
        return self.directory / f"greenpool_watchdog.{self.port}"

    def launch(self):
        with (self.directory / "log").open("ab") as log, (self.directory / "ready").open("wb") as ready:
            command = [sys.executable, "-m", "greenpool_watchdog", "-f", self.conf, f"--ready-fd={ready.fileno()}"]
            line = [*self.prefix, *machine.launcher(death_signal="KILL"), *command]
            self.process = subprocess.Popen(line, stdout=log, stderr=log, pass_fds=[ready.fileno()])
        return self

    def await_start(self, proxy=True):
        wait_until(lambda: self.process.poll() is not None or (self.directory / "ready").read_bytes(), "the start", 60)
        assert self.process.poll() is None, self.log()
        if proxy:
            self.start_proxy()
        return self

    def start(self, proxy=True):
        return self.launch().await_start(proxy)

    def refusal(self):
        """The log of a start that fails."""
        assert self.launch().process.wait(60) == 1
        return self.log()

    def start_proxy(self):
        self._ending = threading.Event()
        threading.Thread(target=stand_in, args=(self.socket_path, self._ending), daemon=True).start()

    def stop_proxy(self):
        self._ending.set()

    def signal(self, number):
        self.process.send_signal(number)

    def stop(self):
        self.stop_proxy()
        self.signal(signal.SIGTERM)
        assert self.process.wait(30) == 0, self.log()

    def kill(self):
        self.stop_proxy()
        if self.process:
            self.process.kill()
            self.process.wait()

    def info(self):
        with LocalClient(self.socket_path) as client:
            kind, info = client.ask(b"3", NodeID=-1, IPCAuthKey=self.parameters.get("wd_authkey"))
        assert kind == b"7", info
        return info

    def sees(self, member):
        return next(node for node in self.info()["WatchdogNodes"] if node["ID"] == member.number)

    def command(self, *words, typed=""):
        line = [sys.executable, "-m", "greenpool", *words, "-f", self.conf]
        return subprocess.run(line, input=typed, capture_output=True, text=True, timeout=60)

    def log(self):
        file = self.directory / "log"
        return file.read_text() if file.exists() else ""

    def destroy(self):
        self.kill()
        shutil.rmtree(self.directory)


def common_parameters(hosts):
    parameters = {"use_watchdog": True, "wd_authkey": KEY, "wd_heartbeat_deadtime": 2}
    parameters |= {"backend_hostname0": "127.0.0.1", "backend_port0": machine.free_port()}
    for number, host in enumerate(hosts):
        port = machine.free_port()
        parameters |= {f"hostname{number}": host, f"wd_port{number}": port}
        parameters |= {f"heartbeat_hostname{number}": host, f"heartbeat_port{number}": port}
    return parameters


def start_all(daemons):
    for daemon in daemons:
        daemon.launch()
    for daemon in daemons:
        daemon.await_start()
    return daemons


def leader_of(*daemons):
    """Waits until they agree on one of themselves, and it has escalated."""

    def agreed():
        infos = {daemon: daemon.info() for daemon in daemons}
        leaders = [daemon for daemon, info in infos.items() if info["Escalated"]]
        return len(leaders) == 1 and all(i["LeaderID"] == leaders[0].number for i in infos.values()) and leaders[0]

    return wait_until(agreed, "a leader")

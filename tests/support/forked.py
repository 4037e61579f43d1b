"""An Instance that starts at less cost, since its supervisor's imports are done once for all tests.

Its control process and workers start as they always do. A new interpreter is still started for an instance with a
`prefix` or with variables that Python reads, for tests/integration/runtime, and throughout scripts/test --long.
"""

import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from greenpool.lab.servers.instance import Instance
from greenpool.lab.servers.postgres import clean_environment
from tests.support import wait_until
from tests.support.marks import LONG

_READ_AT_START = ("PYTHON", "LD_", "LC_", "TZ")
_lock = threading.Lock()


@functools.cache
def _server():
    """It ends when this process does, and takes its forks with it."""
    command = [sys.executable, "-P", Path(__file__).with_name("fork_server.py")]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=clean_environment())


def _ask(**request):
    with _lock:
        print(json.dumps(request), file=_server().stdin, flush=True)
        return json.loads(_server().stdout.readline())


class Fork:
    """As much of subprocess.Popen as the tests use."""

    def __init__(self, words, environment, stdout, stderr):
        self.pid = _ask(words=words, environment=environment, stdout=str(stdout), stderr=str(stderr))
        self.returncode = None
        self._polling = threading.Lock()

    def poll(self):
        with self._polling:
            if self.returncode is None:
                self.returncode = _ask(poll=self.pid)
        return self.returncode

    def wait(self, timeout=60):
        wait_until(lambda: self.poll() is not None, f"process {self.pid} to end", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class ForkedInstance(Instance):
    def _may_fork(self):
        changed = dict(self.environment.items() - clean_environment().items())
        return not (LONG or self.prefix or any(name.startswith(_READ_AT_START) for name in changed))

    def _spawn(self, environment):
        if not self._may_fork():
            return super()._spawn(environment)
        return Fork(self.options("-n"), environment, self.log_file, self.log_file)

    def command(self, *words):
        if not self._may_fork():
            return super().command(*words)
        with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
            process = Fork(self.options(*words), self.environment, stdout.name, stderr.name)
            try:
                return subprocess.CompletedProcess(words, process.wait(), stdout.read(), stderr.read())
            finally:
                process.kill()

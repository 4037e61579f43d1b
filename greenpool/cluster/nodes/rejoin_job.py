"""The control process's side of cluster/rejoin/job.py: it draws up a job, starts the process and talks to it."""

import json
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from greenpool.auth.credentials import stored_credentials
from greenpool.auth.node_login import NodeLogin
from greenpool.cluster.context import ClusterContext
from greenpool.cluster.model.auto_rejoin import RejoinStep
from greenpool.cluster.rejoin import job
from greenpool.config import Config, json_codec
from greenpool.config.certificates import backend_ssl_mode
from greenpool.config.escapes import escapes, expand


class RejoinJob:
    def __init__(self, cluster: ClusterContext, node: int, step: RejoinStep) -> None:
        settings, state = cluster.settings, cluster.state
        backend = settings.backends[node]
        values = escapes(settings, node, state.primary, state.main, state.last_primary)
        command, variables = expand(settings.auto_rejoin_start_command, values)
        self.step, self.primary = step, state.primary
        self.job = job.Job(
            step.name,
            node,
            backend.data_directory,
            backend.port,
            backend.application_name,
            command,
            variables,
            _source(cluster.config, state.primary) if step is RejoinStep.REJOIN and state.primary is not None else {},
            state.timeline,
            node in state.rewindable,
        )
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, hear: Callable[[str, str], None], answer: Callable[[str], str]) -> tuple[str, str]:
        """Returns the job's last line. If our greenlet is killed, the process is left to finish its step."""
        try:
            process = self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", job.__name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            return "failed", f"its process could not be started: {error.strerror}"
        assert process.stdout is not None
        self._write(self.job)
        outcome = None
        for line in process.stdout:
            kind, text = json.loads(line) if line.endswith(b"\n") else ("status", "")
            if kind == "ask":
                self._write(answer(text))
            elif kind in ("tell", "status"):
                hear(kind, text)
            else:
                outcome = kind, text
        process.communicate()
        return outcome or ("failed", f"its process ended with status {process.returncode}")

    def _write(self, value: object) -> None:
        assert self._process is not None and self._process.stdin is not None
        with suppress(OSError):  # it has ended, and `run` finds out how
            self._process.stdin.write(json_codec.encode(value) + b"\n")
            self._process.stdin.flush()

    def call_off(self) -> None:
        if self._process and self._process.returncode is None:
            self._process.terminate()


def _source(config: Config, primary: int) -> dict[str, str]:
    """libpq's options for recovery_user's login. Without a plain password, libpq looks in ~/.pgpass."""
    settings = config.settings
    backend, login = settings.backends[primary], NodeLogin.for_changes(settings, primary)
    password = stored_credentials(config, login.user, login.password).password
    options: dict[str, object] = {
        "host": settings.for_node("backend_replication_host", primary) or backend.host,
        "port": backend.port,
        "user": login.user,
        "dbname": login.database,
        "password": password and password.decode(errors="surrogateescape"),
    }
    if (mode := backend_ssl_mode(settings)) != "disable":  # a server may want TLS for replication even so
        options |= {
            "sslmode": mode,
            "sslrootcert": settings.backend_ssl_ca_cert or (mode.startswith("verify") and settings.ssl_ca_cert),
            "sslcrl": settings.backend_ssl_crl_file,
            "sslcert": settings.backend_ssl_cert,
            "sslkey": settings.backend_ssl_key,
        }
    return {name: str(value) for name, value in options.items() if value}

"""The online restart: the supervisor becomes the installed version by exec, and keeps its pid, sockets and children.

There is no way back from an exec. So the new version first gets a trial run (`preflight`), which reads the files and
may refuse; what it has read is handed to the real run, which then has nothing left to fail on.
Two versions meet in the JSON here, so a change to it needs a new `plain.FORMAT`. Every version runs the next one's
`greenpool.runtime.preflight` and gives it "format", so those two names must stay.
"""

import hashlib
import json
import logging
import os
import pickle
import socket
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NoReturn

from greenpool import log as logs
from greenpool.config import Config, Settings
from greenpool.config.param import RESTART, params_of
from greenpool.config.roster import declared
from greenpool.config.table.connections import ConnectionsParams
from greenpool.config.table.watchdog import LifecheckParams, WatchdogParams
from greenpool.errors import UserError
from greenpool.ipc import plain
from greenpool.ipc.inbox import Inbox
from greenpool.ipc.memory import Shared
from greenpool.native.memfd import memfd_create
from greenpool.runtime import system
from greenpool.runtime.supervisor import fork, signals
from greenpool.runtime.supervisor.children import Children, Process
from greenpool.runtime.supervisor.launcher import Launcher
from greenpool.runtime.supervisor.listeners import Listeners
from greenpool.runtime.supervisor.resources import SharedResources

log = logging.getLogger(__name__)

VARIABLE = "GREENPOOL_ONLINE_RESTART"
_PREFLIGHT_SECONDS = 60


@dataclass
class InheritedState:
    config: Config
    resources: SharedResources
    processes: list[Process]
    requester: socket.socket


def fixed_values(settings: Settings) -> dict[str, str]:
    """Digests of the settings that belong to what outlives the restart: sockets, the nodes' states, the watchdog."""
    areas = (ConnectionsParams, WatchdogParams, LifecheckParams) if settings.use_watchdog else (ConnectionsParams,)
    names = {param.name for area in areas for param in params_of(area) if param.change is RESTART and not param.inert}
    names |= {"pid_file_name", "work_dir", "use_watchdog", "backend_clustering_mode", "wd_arbiter", "wd_etcd_prefix"}
    names |= {"patroni_urls", "fleet_share_connections", "run_as_user"}
    values: dict[str, object] = {name: getattr(settings, name) for name in names}
    values |= {f"{name}{index}": value for (name, index), value in settings.numbered.items() if name in names}
    for node in declared(settings).values():
        values |= {f"backend_hostname{node.id}": node.host, f"backend_port{node.id}": node.port}
    if settings.use_watchdog:
        values |= {"pgpool_node_id": settings.node_id, "the list of members": sorted(settings.members)}
    return {name: hashlib.sha256(repr(value).encode()).hexdigest() for name, value in values.items()}


def replace_program(children: Children, config: Config, requester: socket.socket) -> NoReturn:
    """Raises UserError or OSError, with nothing changed, if the installed version cannot take over."""
    with (
        open(memfd_create("greenpool-config"), "rb") as new_config,
        open(memfd_create("greenpool-state"), "w") as f,
    ):
        _preflight(children, config, new_config.fileno())
        state, fds = _describe(children, requester, new_config.fileno())
        json.dump(state, f)
        f.seek(0)
        log.info("restarting online")
        logs.flush()
        children.bus.flush()
        command = [*system.python_command("greenpool"), "-n", *fork.options(config, children.debug)]
        _exec(command, {**os.environ, VARIABLE: str(f.fileno())}, [*fds, f.fileno()])


def _exec(command: list[str], environment: dict[str, str], fds: list[int]) -> NoReturn:
    try:
        for fd in fds:
            os.set_inheritable(fd, True)
        with signals.blocked():
            os.execve(command[0], command, environment)
    finally:
        for fd in fds:
            os.set_inheritable(fd, False)


def _preflight(children: Children, config: Config, output: int) -> None:
    proposal = {
        "format": plain.FORMAT,
        "records": [plain.FIELDS, *(process.records for process in children.processes.values())],
        "paths": {name: str(path) for name, path in asdict(config.paths).items()},
        "fixed": fixed_values(config.settings),
        "free_indexes": len(children.free_indexes()),
        "shared": children.resources.shared.fd,
        "output": output,
    }
    try:
        trial = subprocess.run(
            system.python_command("greenpool.runtime.preflight"),
            input=json.dumps(proposal),
            capture_output=True,
            text=True,
            errors="replace",
            pass_fds=(children.resources.shared.fd, output),
            timeout=_PREFLIGHT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise UserError(f"the installed version did not load within {_PREFLIGHT_SECONDS} s") from None
    if trial.returncode:
        last_line = trial.stderr.strip().rpartition("\n")[2] or f"exit status {trial.returncode}"
        raise UserError(trial.stdout.strip() or f"the installed version does not load: {last_line}")


def _describe(children: Children, requester: socket.socket, new_config: int) -> tuple[dict[str, Any], list[int]]:
    resources = children.resources
    single = {
        "config": new_config,
        "requester": requester.fileno(),
        "pid_lock": resources.pid_lock,
        "commands": resources.commands.fileno(),
        "shared": resources.shared.fd,
        "statistics": resources.shared.statistics.fd,
        "fairness": resources.shared.fairness.fd,
    }
    listeners = [[sock.fileno() for sock in group] for group in resources.listeners.groups()]
    inboxes = {address: [box.reader.fileno(), box.writer.fileno()] for address, box in resources.inboxes.items()}
    state = single | {
        "listeners": listeners,
        "inboxes": inboxes,
        "processes": [asdict(process) for process in children.processes.values()],
        "pid_file": str(resources.pid_file),
        "launcher": [resources.launcher.notify_socket, resources.launcher.has_scratch],
    }
    return state, [*single.values(), *(fd for group in (*listeners, *inboxes.values()) for fd in group)]


def inherit() -> InheritedState | None:
    """What the version before us left, if this process is in the middle of an online restart."""
    if VARIABLE not in os.environ:
        return None
    with open(int(os.environ.pop(VARIABLE))) as file:
        state = json.load(file)
    with open(state["config"], "rb") as pickled:
        pickled.seek(0)
        config = pickle.load(pickled)  # this version wrote it, in its trial run
    resources = SharedResources(
        Path(state["pid_file"]),
        _own(state["pid_lock"]),
        _socket(state["commands"]),
        Listeners(*([_socket(fd) for fd in group] for group in state["listeners"])),
        Shared(*(_own(state[name]) if name in state else None for name in ("shared", "statistics", "fairness"))),
        {int(address): Inbox(*map(_own, pair)) for address, pair in state["inboxes"].items()},
        Launcher(*state["launcher"]),
    )
    return InheritedState(
        config, resources, [Process(**fields) for fields in state["processes"]], _socket(state["requester"])
    )


def _own(fd: int) -> int:
    os.set_inheritable(fd, False)
    return fd


def _socket(fd: int) -> socket.socket:
    return socket.socket(fileno=_own(fd))

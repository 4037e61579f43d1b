"""The supervisor's loop. It runs no gevent hub, since a forked child would inherit every greenlet and timer."""

import logging
import os
import select
import signal
import socket
import time

from greenpool import __version__
from greenpool import log as logs
from greenpool.config import Config
from greenpool.config.databases import CONSOLE
from greenpool.config.loader import with_roster
from greenpool.errors import UserError
from greenpool.ipc.inbox import CONTROL, RETRY_SECONDS, SUPERVISOR, Message
from greenpool.runtime.supervisor import command_socket, listeners, online_restart
from greenpool.runtime.supervisor.bus import SupervisorBus
from greenpool.runtime.supervisor.children import WATCHDOG, Children, Process
from greenpool.runtime.supervisor.configuration import CONFIG_CODE, load_checked, with_parameter
from greenpool.runtime.supervisor.connection_gate import ConnectionGate
from greenpool.runtime.supervisor.resources import SharedResources
from greenpool.runtime.supervisor.signals import SignalQueue
from greenpool.runtime.supervisor.worker_manager import WorkerManager

log = logging.getLogger(__name__)

_TICK = 0.5
_RELOAD_SECONDS = 10.0
_VACATE_SECONDS = 45.0  # for the control process to move the virtual IP away, before a smart stop goes on regardless
_NO_CLIENT_SECONDS = 1.5 * _TICK  # one on its way to another worker is not counted for a moment
_BOOT_ATTEMPTS = 5
_NAME_BYTES, _MOST_DISABLED = 63, 900  # so that the names fit shared memory
_STOP_MODES: dict[int, str] = {signal.SIGTERM: "smart", signal.SIGINT: "fast", signal.SIGQUIT: "fast"}
_PGBOUNCER_STOP_MODES: dict[int, str] = {signal.SIGTERM: "patient", signal.SIGINT: "smart"}


class Supervisor:
    def __init__(
        self, config: Config, resources: SharedResources, signals: SignalQueue, debug: bool, discard_status: bool
    ) -> None:
        self._config = config
        self._resources = resources
        resources.shared.make_room(config.clusters)
        self._signals = signals
        self._bus = SupervisorBus(resources.inboxes)
        self._children = Children(resources, self._bus, debug, discard_status, self._close_in_child)
        self._manager = WorkerManager(self._children, config.settings)
        self._stopping = ""  # or the mode
        self._awaits_clients = False  # a "patient" stop, which turns into a smart one when the last client has left
        self._client_seen = 0.0
        self._vacate_until = 0.0
        self._gate = ConnectionGate(resources.listeners.clients)
        self._status = 0
        self._requester: socket.socket | None = None  # the `greenpool restart` that waits to hear from us

    def adopt(self, processes: list[Process], requester: socket.socket) -> None:
        """Take over the children of the version that ran in this process until now."""
        for process in processes:
            process.outdated = process.address != WATCHDOG
            self._children.processes[process.address] = process
        self._children.first = False
        self._requester = requester

    def run(self) -> int:
        while True:
            self._step()
            if self._stopping and not self._children.processes:
                log.info("greenpool has stopped")
                return self._status
            self._wait()

    def _step(self) -> None:
        for number in self._signals.take():
            self._on_signal(number)
        for message in self._bus.requests():  # before the reaping: a child may say "ready" and die
            self._on_message(message)
        for process in self._children.reap():
            self._on_failed_boot(process)
        self._children.kill_overdue()
        self._gate.expire()
        if self._awaits_clients and not self._stopping and not self._has_clients():
            self._stop("smart")
        if self._stopping:
            if time.monotonic() < self._vacate_until and CONTROL in self._children.processes:
                return
            if not self._children.workers():  # until then they take cancel requests, and turn logins away
                listeners.shut(self._resources.listeners.clients)
            self._manager.wind_down(self._stopping)
        elif self._manager.adjust(self._config):
            self._on_settled()

    def _on_signal(self, number: int) -> None:
        as_pgbouncer = self._config.settings.signals == "pgbouncer"
        if number == signal.SIGHUP:
            self._reload()
        elif as_pgbouncer and number in _PGBOUNCER_STOP_MODES:
            self._stop("fast" if self._stopping or self._awaits_clients else _PGBOUNCER_STOP_MODES[number])
        elif as_pgbouncer and number in (signal.SIGUSR1, signal.SIGUSR2):
            self._bus.cast(CONTROL, "pause" if number == signal.SIGUSR1 else "resume", None)
        elif number in _STOP_MODES:
            self._stop(_STOP_MODES[number])

    def _wait(self) -> None:
        inboxes, children = self._resources.inboxes, self._children
        # What is sent to an unused index is thrown away: it may be a server connection that would stay open for ever.
        actions = {inboxes[index].reader.fileno(): inboxes[index].empty for index in children.free_indexes()}
        actions[self._resources.commands.fileno()] = self._on_command
        if children.watchdog_pipe is not None:
            actions[children.watchdog_pipe] = children.hear_from_watchdog
        poll = select.poll()
        for fd in (*actions, self._signals.fd, inboxes[SUPERVISOR].reader.fileno()):
            poll.register(fd, select.POLLIN)
        now = time.monotonic()
        pauses = [backoff.until - now for backoff in children.backoffs.values() if backoff.until > now]
        for fd, _ in poll.poll(1000 * min([_TICK if self._bus.flush() else RETRY_SECONDS, *pauses])):
            if fd in actions:
                actions[fd]()

    def _close_in_child(self) -> None:
        self._signals.close()
        if self._requester:
            self._requester.close()
        if self._children.watchdog_pipe is not None:
            os.close(self._children.watchdog_pipe)

    def _on_settled(self) -> None:
        if self._children.first:
            self._children.first = False
            addresses = ", ".join(map(listeners.describe, self._resources.listeners.clients))
            role = f"with {self._manager.wanted} worker(s), on {addresses}" if addresses else "as a witness"
            log.info("greenpool %s is ready, %s", __version__, role)
            logs.flush()
            self._resources.launcher.started()
            return
        self._resources.launcher.trim_scratch()
        if self._requester:
            for worker in self._children.workers():
                if worker.dismissed and worker.config_code == CONFIG_CODE:
                    self._bus.cast(worker.address, "entries", self._config)
            log.info("greenpool %s has taken over; the old workers end as their clients leave", __version__)
            self._bus.cast(
                CONTROL, "event", f"greenpool {__version__} has taken over in an online restart", logging.INFO
            )
            self._tell_requester(list(self._config.warnings))

    def _on_failed_boot(self, process: Process) -> None:
        problem = f"the {process.kind} process could not start; the log says why"
        self._tell_requester(UserError(f"the restart is incomplete: {problem}"))
        others_serve = process.kind == "worker" and any(worker.ready for worker in self._manager.serving())
        hopeless = self._children.backoffs[process.kind].failed_boots >= _BOOT_ATTEMPTS
        if self._children.first or (hopeless and process.address != WATCHDOG and not others_serve):
            if not self._stopping:
                log.critical("the %s process cannot start, so the server stops", process.kind)
            self._status = 1
            self._stop("fast")

    def _on_message(self, message: Message) -> None:
        name, args = message.unpack()
        result: object = None
        if name == "ready":
            self._children.mark_ready(*args)
        elif name == "stop":
            self._stop(args[0] if args[0] in ("smart", "patient") else "fast")
        elif name == "vacated":
            self._vacate_until = 0.0
        elif name == "gate" and args[0]:
            result = self._gate.shut(self._config.settings.delegate_ip)
        elif name == "gate":
            self._gate.open()
        elif name == "reload":
            result = self._reload()
        elif name == "set":
            result = self._set(*args)
        elif name == "disable":
            result = self._disable(*args)
        elif name == "roster":  # Patroni's members have changed. The files are not read: they may be half edited
            self._config = with_roster(self._config, args[0])
            for problem in self._pass_on(self._config):
                log.warning("%s", problem)
        else:
            result = UserError(f'the supervisor does not take the message "{name}"')
        self._bus.answer(message, result)

    def _on_command(self) -> None:
        if (accepted := command_socket.accept(self._resources.commands)) is None:
            return
        caller, request = accepted
        if request == "reload":
            command_socket.reply(caller, self._reload())
        elif request == "restart":
            command_socket.reply(caller, self._restart(caller))
        else:
            command_socket.reply(
                caller, UserError(f'the running server ({__version__}) does not know the request "{request}"')
            )

    def _stop(self, mode: str) -> None:
        if self._stopping in (mode, "fast"):
            return
        if mode == "patient":
            self._await_clients()
            return
        self._stopping = mode
        log.info("%s stop: %s", mode, "open transactions may finish" if mode == "smart" else "ending all sessions")
        self._resources.launcher.notify("STOPPING=1")
        self._tell_requester(UserError("the server was stopped during the restart"))
        control, settings = self._children.processes.get(CONTROL), self._config.settings
        if control is not None:
            self._bus.cast(CONTROL, "stopping", mode)
        vacates = control and control.ready and not control.dismissed and settings.use_watchdog and settings.delegate_ip
        self._vacate_until = time.monotonic() + _VACATE_SECONDS if vacates and mode == "smart" else 0.0

    def _await_clients(self) -> None:
        """The ports are given up, so that a successor can have them. The Unix sockets stay, for the admin database."""
        if self._stopping or self._awaits_clients:
            return
        self._awaits_clients, self._client_seen = True, time.monotonic()
        log.info("no more clients are taken, and greenpool stops when the last has left")
        listeners.shut_tcp(self._resources.listeners.clients)
        self._disable(None, True)
        if CONTROL in self._children.processes:
            self._bus.cast(CONTROL, "stopping", "smart")

    def _has_clients(self) -> bool:
        shared = self._resources.shared
        clients = sum(load.clients + load.queued for load in shared.workers.loads())
        if clients > shared.client_counts.total(("database", CONSOLE)):
            self._client_seen = time.monotonic()
        return time.monotonic() < self._client_seen + _NO_CLIENT_SECONDS

    def _disable(self, database: str | None, disabled: bool) -> UserError | None:
        shared = self._resources.shared
        names = shared.disabled() | {database} if disabled else shared.disabled() - {database}
        if database is not None and (len(os.fsencode(database)) > _NAME_BYTES or len(names) > _MOST_DISABLED):
            return UserError(f"at most {_MOST_DISABLED} databases can be disabled, of {_NAME_BYTES} bytes to a name")
        shared.set_disabled(names)
        awaited = []
        for worker in self._children.workers():
            if worker.ready and not worker.dismissed:  # one that is dismissed may end without answering
                awaited.append(worker.address)
            else:
                self._bus.cast(worker.address, "disabled")
        problems = self._bus.call_all(awaited, "disabled", timeout=_RELOAD_SECONDS)
        return UserError("; ".join(problems)) if problems else None

    def _set(self, name: str, text: str) -> list[str] | UserError:
        """The console's SET. The files are not read, so the next reload undoes it."""
        try:
            self._config = with_parameter(self._config, name, text)
        except (UserError, OSError) as error:
            return UserError(str(error))
        logs.setup(self._config.settings, "main", self._children.debug)
        return self._pass_on(self._config, from_files=False)

    def _reload(self) -> list[str] | UserError:
        """The warnings, or the reason why nothing has changed."""
        try:
            config = load_checked(self._config.paths, self._config)
        except (UserError, OSError) as error:
            log.error("the reload failed, and the old settings stay in force", extra={"detail": str(error)})
            self._bus.cast(CONTROL, "event", "a reload failed, and the old settings stay in force", logging.ERROR)
            return UserError(f"{error}\nThe reload failed, and the old settings stay in force.")
        self._config = config
        logs.setup(config.settings, "main", self._children.debug)
        warnings = [*config.warnings, *self._pass_on(config)]
        warnings += [f"{name} has changed, and takes effect at the next restart" for name in config.needs_restart]
        for warning in warnings:
            log.warning("%s", warning)
        log.info("the configuration was reloaded")
        self._bus.cast(CONTROL, "event", "the configuration was reloaded", logging.INFO)
        return warnings

    def _pass_on(self, config: Config, from_files: bool = True) -> list[str]:
        self._resources.shared.make_room(config.clusters)
        awaited = []
        for process in self._children.processes.values():
            if process.address == WATCHDOG:
                if process.ready and from_files:  # before that it has no handler, and reads the files anyway
                    self._children.signal(process, signal.SIGHUP)
            elif process.config_code == CONFIG_CODE:  # one of an older version drains on the settings that it has
                self._bus.cast(process.address, "reconfigure", config)
                if process.ready and not process.dismissed:
                    awaited.append(process.address)
                else:
                    self._bus.cast(process.address, "config", config)
        return self._bus.call_all(awaited, "config", config, timeout=_RELOAD_SECONDS)

    def _restart(self, caller: socket.socket) -> UserError:
        """Replace this program by the installed one. Returns only if that is refused."""
        try:
            stopping = self._stopping or self._awaits_clients
            if stopping or self._children.first or self._requester or self._children.watchdog_pipe is not None:
                raise UserError("the server is starting, stopping or restarting just now; try again")
            if self._gate.is_shut:
                raise UserError("the virtual IP is being moved just now; try again")
            online_restart.replace_program(self._children, self._config, caller)
        except (UserError, OSError) as error:
            log.error("the online restart was refused", extra={"detail": str(error)})
            return UserError(f"{error}\nNothing was restarted, and the server goes on as before.")

    def _tell_requester(self, outcome: list[str] | UserError) -> None:
        if self._requester:
            command_socket.reply(self._requester, outcome)
            self._requester = None

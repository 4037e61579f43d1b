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
from greenpool.config.roster import with_roster
from greenpool.errors import UserError
from greenpool.ipc.inbox import CONTROL, RETRY_SECONDS, SUPERVISOR, Message
from greenpool.runtime.supervisor import command_socket, listeners, online_restart
from greenpool.runtime.supervisor.bus import SupervisorBus
from greenpool.runtime.supervisor.children import WATCHDOG, Children, Process
from greenpool.runtime.supervisor.configuration import CONFIG_CODE, load_checked
from greenpool.runtime.supervisor.resources import SharedResources
from greenpool.runtime.supervisor.signals import SignalQueue
from greenpool.runtime.supervisor.worker_manager import WorkerManager

log = logging.getLogger(__name__)

_TICK = 0.5
_RELOAD_SECONDS = 10.0
_BOOT_ATTEMPTS = 5
_STOP_MODES: dict[int, str] = {signal.SIGTERM: "smart", signal.SIGINT: "fast", signal.SIGQUIT: "fast"}


class Supervisor:
    def __init__(
        self, config: Config, estate: SharedResources, signals: SignalQueue, debug: bool, discard_status: bool
    ) -> None:
        self._config = config
        self._estate = estate
        self._signals = signals
        self._post = SupervisorBus(estate.inboxes)
        self._family = Children(estate, self._post, debug, discard_status, self._close_in_child)
        self._staffing = WorkerManager(self._family, config.settings)
        self._stopping = ""  # or the mode
        self._status = 0
        self._restarter: socket.socket | None = None  # the `greenpool restart` that waits to hear from us

    def adopt(self, members: list[Process], restarter: socket.socket) -> None:
        """Take over the children of the version that ran in this process until now."""
        for member in members:
            member.outdated = member.address != WATCHDOG
            self._family.members[member.address] = member
        self._family.first = False
        self._restarter = restarter

    def run(self) -> int:
        while True:
            self._step()
            if self._stopping and not self._family.members:
                log.info("greenpool has stopped")
                return self._status
            self._wait()

    def _step(self) -> None:
        for number in self._signals.take():
            if number in _STOP_MODES:
                self._stop(_STOP_MODES[number])
            elif number == signal.SIGHUP:
                self._reload()
        for message in self._post.requests():  # before the reaping: a child may say "ready" and die
            self._on_message(message)
        for member in self._family.reap():
            self._on_failed_boot(member)
        self._family.kill_overdue()
        if self._stopping:
            if not self._family.workers():  # until then they take cancel requests, and turn logins away
                listeners.shut(self._estate.listeners.clients)
            self._staffing.wind_down(self._stopping)
        elif self._staffing.adjust(self._config):
            self._on_settled()

    def _wait(self) -> None:
        inboxes, family = self._estate.inboxes, self._family
        # What reaches an empty place is thrown away: it may be a server connection that would stay open for ever.
        actions = {inboxes[index].reader.fileno(): inboxes[index].empty for index in family.vacancies()}
        actions[self._estate.commands.fileno()] = self._on_command
        if family.watchdog_pipe is not None:
            actions[family.watchdog_pipe] = family.hear_from_watchdog
        poll = select.poll()
        for fd in (*actions, self._signals.fd, inboxes[SUPERVISOR].reader.fileno()):
            poll.register(fd, select.POLLIN)
        now = time.monotonic()
        pauses = [trouble.until - now for trouble in family.troubles.values() if trouble.until > now]
        for fd, _ in poll.poll(1000 * min([_TICK if self._post.flush() else RETRY_SECONDS, *pauses])):
            if fd in actions:
                actions[fd]()

    def _close_in_child(self) -> None:
        self._signals.close()
        if self._restarter:
            self._restarter.close()
        if self._family.watchdog_pipe is not None:
            os.close(self._family.watchdog_pipe)

    def _on_settled(self) -> None:
        if self._family.first:
            self._family.first = False
            addresses = ", ".join(map(listeners.describe, self._estate.listeners.clients))
            role = f"with {self._staffing.wanted} worker(s), on {addresses}" if addresses else "as a witness"
            log.info("greenpool %s is ready, %s", __version__, role)
            logs.flush()
            self._estate.launcher.started()
            return
        self._estate.launcher.trim_scratch()
        if self._restarter:
            log.info("greenpool %s has taken over; the old workers end as their clients leave", __version__)
            self._tell_restarter(list(self._config.warnings))

    def _on_failed_boot(self, member: Process) -> None:
        problem = f"the {member.kind} process could not start; the log says why"
        self._tell_restarter(UserError(f"the restart is incomplete: {problem}"))
        others_serve = member.kind == "worker" and any(worker.ready for worker in self._staffing.serving())
        hopeless = self._family.troubles[member.kind].failed_boots >= _BOOT_ATTEMPTS
        if self._family.first or (hopeless and member.address != WATCHDOG and not others_serve):
            if not self._stopping:
                log.critical("the %s process cannot start, so the server stops", member.kind)
            self._status = 1
            self._stop("fast")

    def _on_message(self, message: Message) -> None:
        name, args = message.unpack()
        result: object = None
        if name == "ready":
            self._family.mark_ready(*args)
        elif name == "stop":
            self._stop("smart" if args[0] == "smart" else "fast")
        elif name == "reload":
            result = self._reload()
        elif name == "roster":  # Patroni's members have changed. The files are not read: they may be half edited
            self._config = with_roster(self._config, args[0])
            for problem in self._pass_on(self._config):
                log.warning("%s", problem)
        else:
            result = UserError(f'the supervisor does not take the message "{name}"')
        self._post.answer(message, result)

    def _on_command(self) -> None:
        if (accepted := command_socket.accept(self._estate.commands)) is None:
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
        self._stopping = mode
        log.info("%s stop: %s", mode, "open transactions may finish" if mode == "smart" else "ending all sessions")
        self._estate.launcher.notify("STOPPING=1")
        self._tell_restarter(UserError("the server was stopped during the restart"))
        if CONTROL in self._family.members:
            self._post.cast(CONTROL, "stopping", mode)

    def _reload(self) -> list[str] | UserError:
        """The warnings, or the reason why nothing has changed."""
        try:
            config = load_checked(self._config.paths, self._config)
        except (UserError, OSError) as error:
            log.error("the reload failed, and the old settings stay in force", extra={"detail": str(error)})
            return UserError(f"{error}\nThe reload failed, and the old settings stay in force.")
        self._config = config
        logs.setup(config.settings, "main", self._family.debug)
        warnings = [*config.warnings, *self._pass_on(config)]
        warnings += [f"{name} has changed, and takes effect at the next restart" for name in config.needs_restart]
        for warning in warnings:
            log.warning("%s", warning)
        log.info("the configuration was reloaded")
        return warnings

    def _pass_on(self, config: Config) -> list[str]:
        awaited = []
        for member in self._family.members.values():
            if member.address == WATCHDOG:
                if member.ready:  # before that it has no handler, and reads the files anyway
                    self._family.signal(member, signal.SIGHUP)
            elif member.config_code == CONFIG_CODE:  # a worker of an older version drains on the settings that it has
                self._post.cast(member.address, "reconfigure", config)
                if member.ready and not member.dismissed:
                    awaited.append(member.address)
                else:
                    self._post.cast(member.address, "config", config)
        return self._post.call_all(awaited, "config", config, timeout=_RELOAD_SECONDS)

    def _restart(self, caller: socket.socket) -> UserError:
        """Replace this program by the installed one. Returns only if that is refused."""
        try:
            if self._stopping or self._family.first or self._restarter or self._family.watchdog_pipe is not None:
                raise UserError("the server is starting, stopping or restarting just now; try again")
            online_restart.replace_program(self._family, self._config, caller)
        except (UserError, OSError) as error:
            log.error("the online restart was refused", extra={"detail": str(error)})
            return UserError(f"{error}\nNothing was restarted, and the server goes on as before.")

    def _tell_restarter(self, outcome: list[str] | UserError) -> None:
        if self._restarter:
            command_socket.reply(self._restarter, outcome)
            self._restarter = None

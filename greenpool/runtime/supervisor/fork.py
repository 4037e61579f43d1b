"""What runs between a fork and the child's own `main`."""

import importlib
import logging
import os
import signal
import socket
from collections.abc import Callable
from typing import NoReturn

from greenpool import log as logs
from greenpool.config import Config
from greenpool.config.certificates import backend_ssl_mode
from greenpool.errors import PgError, UserError
from greenpool.ipc.bus import CONTROL, Bus
from greenpool.runtime import system
from greenpool.runtime.child import Child
from greenpool.runtime.supervisor import signals
from greenpool.runtime.supervisor.preload import CONTROL_MODULE, WORKER_MODULE
from greenpool.runtime.supervisor.resources import SharedResources

log = logging.getLogger(__name__)

_CHECK_SECONDS = 30


def fork(body: Callable[[], int], death_signal: signal.Signals = signal.SIGKILL) -> int:
    """Run `body` in a child that ends with us, and that never returns into our stack."""
    parent = os.getpid()
    with signals.blocked():
        pid = os.fork()
        if pid == 0:
            _run_and_exit(body, parent, death_signal)
    return pid


def _run_and_exit(body: Callable[[], int], parent: int, death_signal: signal.Signals) -> NoReturn:
    status = 1
    try:
        system.end_with_parent(parent, death_signal)
        signal.set_wakeup_fd(-1)
        # Ctrl-C and a hang-up reach the whole process group, and are the supervisor's to act on.
        for number in signals.HANDLED:
            signal.signal(number, signal.SIG_DFL if number in (signal.SIGTERM, signal.SIGCHLD) else signals.do_nothing)
        signals.unblock()
        status = body()
    except (UserError, PgError) as error:
        log.critical("%s", error)
    except BaseException:
        log.critical("internal error", exc_info=True)
    finally:
        try:
            logs.flush()
        finally:
            os._exit(status)


def run_child(
    resources: SharedResources, config: Config, address: int, *, debug: bool, discard_status: bool, first: bool
) -> int:
    """Become the control process or a worker."""
    resources.keep_only(address)
    system.drop_network_capabilities()
    kind = "control" if address == CONTROL else "child"  # Pgpool's word, for those who match on %P in logs
    system.set_process_name("greenpool-ctl" if address == CONTROL else "greenpool-work")

    import gevent.monkey

    gevent.monkey.patch_all(ssl=False)  # the supervisor has patched that
    logs.setup(config.settings, kind, debug)
    clients, pcp, http = (
        [socket.socket(fileno=sock.detach()) for sock in group] for group in resources.listeners.groups()
    )
    for sock in clients:
        sock.setblocking(False)
    bus = Bus(resources.inboxes, address, resources.shared.workers.live)
    child = Child(config, resources.shared, bus, address, clients, pcp, http, discard_status, debug, first)

    def reconfigure(new: Config) -> None:
        child.config = new
        logs.setup(new.settings, kind, debug)

    bus.handle("reconfigure", reconfigure)
    bus.handle("ping", lambda: None)  # a member of a cluster leads only while a worker answers
    main = importlib.import_module(CONTROL_MODULE if address == CONTROL else WORKER_MODULE).main
    on_sigterm = gevent.signal_handler(signal.SIGTERM, _leave, child)
    status: int = main(child) or 0
    bus.flush()
    on_sigterm.cancel()
    return status


def _leave(child: Child) -> None:
    """SIGTERM to one child: it finishes its work, and the supervisor replaces it."""
    if child.index == CONTROL:
        child.bus.cast(CONTROL, "stop", "smart")
    else:
        child.shared.workers.retire(child.index)
        child.bus.cast(child.index, "retire")


def options(config: Config, debug: bool) -> list[str]:
    """The command-line options that give another program our files."""
    paths = config.paths
    files = ("-f", paths.config, "-a", paths.hba, "-F", paths.pcp, "-k", paths.key)
    return [*map(str, files), *["-d"] * debug]


def run_watchdog(config: Config, ready_fd: int, debug: bool) -> NoReturn:
    """Become the watchdog. It is a program of its own, since its licence and the SQL parser's cannot meet in one."""
    command = [*system.python_command("greenpool_watchdog"), *options(config, debug), "--ready-fd", str(ready_fd)]
    os.set_inheritable(ready_fd, True)
    os.setpgid(0, 0)  # out of reach of Ctrl-C, which would end it before the workers
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # and still free to log to the terminal
    os.execv(command[0], command)


def validate_tls(config: Config) -> None:
    """Raise UserError if the TLS files are unusable. In a child: ssl must not be imported before gevent patches."""
    if not config.settings.ssl and backend_ssl_mode(config.settings) == "disable":
        return
    reader, writer = os.pipe()

    def check() -> int:
        from greenpool.auth.tls import validate

        signal.alarm(_CHECK_SECONDS)
        try:
            validate(config)
        except UserError as error:
            os.write(writer, str(error).encode(errors="replace"))
            return 1
        return 0

    with open(reader, errors="replace") as output:
        try:
            pid = fork(check)
        finally:
            os.close(writer)
        problem = output.read()
    if os.waitpid(pid, 0)[1]:
        raise UserError(problem or "could not check the TLS files: the check itself failed or took too long")

"""From the command line to a running supervisor."""

import logging
import os

from greenpool import log as logs
from greenpool.config import Config, Paths, Settings
from greenpool.config.consistency import log_file_problem
from greenpool.config.databases import Databases, clusters_of
from greenpool.config.loader import carry_roster, read_file, resolve
from greenpool.config.pgbouncer.keys import in_ini_terms
from greenpool.config.pools import client_limit, node_limit
from greenpool.config.state_migration import prepare_work_dir
from greenpool.errors import UserError
from greenpool.runtime import system
from greenpool.runtime.supervisor import online_restart
from greenpool.runtime.supervisor.account import change_account
from greenpool.runtime.supervisor.configuration import load_checked
from greenpool.runtime.supervisor.launcher import Launcher
from greenpool.runtime.supervisor.loop import Supervisor
from greenpool.runtime.supervisor.preload import preload
from greenpool.runtime.supervisor.resources import SharedResources, is_witness
from greenpool.runtime.supervisor.signals import SignalQueue

log = logging.getLogger(__name__)

_USUAL_MAX_CONNECTIONS = 100  # PostgreSQL's default; the server's own value is not known yet
_OTHER_DESCRIPTORS = 256  # inboxes, listeners, logs, and clients that are still logging in


def start(paths: Paths, *, detach: bool, debug: bool, discard_status: bool) -> int:
    """Run the server until it stops, or with `detach` until it serves. Returns the exit status."""
    if inherited := online_restart.inherit():
        return _resume(inherited, debug)
    _fill_standard_descriptors()
    system.remember_checkout()
    _assume_account(paths)
    config = load_checked(paths)
    if problem := log_file_problem(config.settings):
        raise UserError(in_ini_terms(problem, config.settings))
    launcher = Launcher()
    if detach and (status := launcher.detach()) is not None:
        return status
    signals = SignalQueue()  # from here on a signal waits for the loop, which clears up before it ends
    _raise_descriptor_limit(config)
    warnings: list[str] = []  # the log is not opened before we know that no other server is writing it
    resources = SharedResources.acquire(config.settings, launcher, warnings)
    try:
        if reports := prepare_work_dir(config):
            warnings += reports
            config = carry_roster(config, None)  # Patroni's members may have been among the files
        if detach and config.settings.ini is None:  # a pgbouncer.ini names files from the current folder
            os.chdir("/")
        _prepare(config, resources, debug)
        for warning in warnings:
            log.warning("%s", warning)
        return Supervisor(config, resources, signals, debug, discard_status).run()
    finally:
        resources.release()
        logs.flush()


def _assume_account(paths: Paths) -> None:
    reading = read_file(resolve(paths).config)
    settings = reading.settings
    system.raise_descriptor_limit(_descriptors_needed(settings, reading.databases))  # while root still may
    try:
        change_account(settings)
    except UserError as error:
        raise UserError(in_ini_terms(str(error), settings)) from None


def _resume(inherited: online_restart.InheritedState, debug: bool) -> int:
    config, resources = inherited.config, inherited.resources
    try:
        _prepare(config, resources, debug)
        supervisor = Supervisor(config, resources, SignalQueue(), debug, discard_status=False)
        supervisor.adopt(inherited.processes, inherited.requester)
        return supervisor.run()
    finally:
        resources.release()
        logs.flush()


def _prepare(config: Config, resources: SharedResources, debug: bool) -> None:
    system.set_process_name("greenpool")
    system.drop_network_capabilities(for_good=not config.settings.use_watchdog)
    logs.setup(config.settings, "main", debug)
    for warning in config.warnings:
        log.warning("%s", warning)
    if os.geteuid() == 0:
        log.warning("running as root", extra={"hint": "Run greenpool as an unprivileged user, such as postgres."})
    if resources.launcher.has_scratch and not _logs_elsewhere(config.settings):
        hint = "Set log_file or logging_collector, add syslog to log_destination, redirect stderr to a file, or use -n."
        log.warning("once detached, greenpool keeps no log", extra={"hint": hint})
    _report_descriptor_limit(config)
    if not is_witness(config.settings):
        preload(config)


def _logs_elsewhere(settings: Settings) -> bool:
    return bool(settings.log_file) or settings.logging_collector or "syslog" in settings.log_destination


def _descriptors_needed(settings: Settings, databases: Databases) -> int:
    """By one worker, since every client may land on the same one."""
    clusters = clusters_of(databases).values()
    clients = client_limit(settings)
    servers = node_limit(settings) or _USUAL_MAX_CONNECTIONS
    nodes = len(settings.backends) + sum(len(cluster.hosts) for cluster in clusters)
    return clients + servers * nodes + len(clusters) + _OTHER_DESCRIPTORS


def _raise_descriptor_limit(config: Config) -> None:
    if (
        limit := system.raise_descriptor_limit(_descriptors_needed(config.settings, config.databases))
    ) < _OTHER_DESCRIPTORS:
        raise UserError(f"the limit on open files is {limit}, and greenpool needs {_OTHER_DESCRIPTORS} just to start")


def _report_descriptor_limit(config: Config) -> None:
    needed = _descriptors_needed(config.settings, config.databases)
    if (limit := system.raise_descriptor_limit(needed)) < needed:
        hint = "Raise the hard limit (ulimit -Hn, or LimitNOFILE in systemd), or lower the limits on connections."
        log.warning("the limit on open files is %d, and a worker may need %d", limit, needed, extra={"hint": hint})


def _fill_standard_descriptors() -> None:
    """If one of 0, 1 and 2 is closed, a socket would take its number and receive the log."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)

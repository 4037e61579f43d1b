"""The command line of greenpool-watchdog."""

import argparse
import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import gevent

import greenpool.log
from greenpool.config import Config, Paths, load
from greenpool.config.state_migration import prepare_work_dir
from greenpool.config.work_dir import is_emptied_at_boot
from greenpool.errors import UserError
from greenpool_watchdog import escalation, member_config, privileges
from greenpool_watchdog.daemon import Daemon
from greenpool_watchdog.vip_daemon import VipDaemon

log = logging.getLogger(__name__)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="greenpool-watchdog",
        description="One member of a cluster of greenpool proxies. greenpool starts it when use_watchdog is on.",
    )
    default = Path("/etc/greenpool/pgpool.conf")
    parser.add_argument("-f", "--config-file", type=Path, default=default, help=f"(default: {default})")
    parser.add_argument("-a", "--hba-file", type=Path, help="as given to greenpool")
    parser.add_argument("-F", "--pcp-file", type=Path, help="as given to greenpool")
    parser.add_argument("-k", "--key-file", type=Path, help="as given to greenpool")
    parser.add_argument("-d", "--debug", action="store_true", help="log debug messages")
    parser.add_argument("--ready-fd", type=int, metavar="N", help="write a byte there once start-up has succeeded")
    return parser


def main(argv: Sequence[str] | None = None) -> NoReturn:
    """Skips the interpreter's clean-up, which in Python 3.11.2 can crash a thread that starts to look up a name."""
    status = _run(_parser().parse_args(argv))
    greenpool.log.flush()
    os._exit(status)


def _run(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is something to reload
    try:
        config = load(Paths(args.config_file, args.hba_file, args.pcp_file, args.key_file))
    except UserError as error:
        print(error, file=sys.stderr)
        return 1
    greenpool.log.setup(config.settings, "watchdog", args.debug)
    try:
        _serve(config, args.debug, args.ready_fd)
    except UserError as error:
        log.critical("%s", error)
        return 1
    except Exception as error:
        log.critical("internal error in the watchdog: %r", error, exc_info=args.debug)
        return 1
    return 0


def _serve(config: Config, debug: bool, ready_fd: int | None) -> None:
    def reload() -> None:
        nonlocal config
        try:
            config = load(config.paths, config)
        except UserError as error:
            log.error("the watchdog keeps its settings: %s", error)
            return
        greenpool.log.setup(config.settings, "watchdog", debug)
        daemon.reload(config.settings)

    privileges.keep_from_children()
    for report in prepare_work_dir(config):  # it may have been started by itself
        log.warning("%s", report)
    escalation.load_libraries(config.settings)  # before the ports open, or messages would go stale waiting there
    gc.freeze()  # their many objects would lengthen every collection
    daemon = Daemon(config.settings) if member_config.has_members(config.settings) else VipDaemon(config.settings)
    gevent.signal_handler(signal.SIGHUP, reload)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
        gevent.signal_handler(number, daemon.stop)
    _introduce(config)
    if ready_fd is not None:
        os.write(ready_fd, b"1")
        os.close(ready_fd)
    daemon.run()
    log.info("the watchdog has stopped")


def _introduce(config: Config) -> None:
    settings = config.settings
    if not member_config.has_members(settings):
        log.info("the watchdog holds no election, and follows the lease in etcd")
        return
    me, timing = member_config.myself(settings), member_config.rules(settings).timing
    kind = "a witness" if me.witness else "a proxy"
    log.info("the watchdog is member %d of %d, %s; leases last %g s", me.id, len(settings.members), kind, timing.lease)
    for risk in member_config.risks(settings):
        log.warning("%s", risk)
    if is_emptied_at_boot(settings.work_dir):
        log.warning("work_dir is %s, where a reboot may erase this member's vote and view", settings.work_dir)

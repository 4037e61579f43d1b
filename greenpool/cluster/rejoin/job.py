"""The process that starts or rejoins a node for auto_rejoin. It blocks as it likes, and may outlive greenpool.

It reads a Job from its standard input, and writes lines of JSON, each [kind, text], to its standard output:

    tell     for the log
    status   how far a long step has got
    ask      whether to "begin" a change, or to "keep" a primary running; the answer is a line with any objection
    done, refused or failed, at the end

With nobody to answer, it begins nothing, but a step that has begun is taken to its end.
"""

import json
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from greenpool.cluster.model.auto_rejoin import CommitRules, objection_to_discarding
from greenpool.cluster.rejoin.folder import DataFolder, last_command, read_text
from greenpool.cluster.rejoin.local import look_at
from greenpool.cluster.rejoin.lock import locked
from greenpool.cluster.rejoin.loss import Loss
from greenpool.cluster.rejoin.procedure import Operator, Plan, rejoin
from greenpool.cluster.rejoin.programs import (
    Programs,
    acting_as,
    find_programs,
    log_ending,
    log_since,
    owner_of,
    run_command,
)
from greenpool.cluster.rejoin.service import launch_of
from greenpool.cluster.rejoin.source import Source
from greenpool.config import json_codec
from greenpool.errors import UserError

_OPEN_SECONDS = 10.0  # a server that takes longer to open is left to it
# greenpool's own, which would mislead a server: it would report to systemd in greenpool's name, for one.
_NOT_INHERITED = ("NOTIFY_SOCKET", "LISTEN_", "WATCHDOG_", "GREENPOOL_", "PGPOOL", "PYTHONPATH")


@dataclass(frozen=True, slots=True)
class Job:
    step: str  # the name of a RejoinStep
    node: int
    folder: str
    port: int
    name: str  # the standby's application_name
    start_command: str
    variables: dict[str, str]  # that the command needs
    source: dict[str, str] = field(repr=False)  # libpq's options for the primary
    timeline: int  # the primary's
    rewindable: bool


class WouldLoseCommits(UserError):
    """Only an operator may decide that."""


def _send(kind: str, text: str) -> None:
    with suppress(OSError):
        os.write(1, json.dumps([kind, text]).encode() + b"\n")


def _ask(question: str) -> None:
    _send("ask", question)
    answer = sys.stdin.readline()
    if objection := json.loads(answer) if answer else "greenpool has stopped":
        raise UserError(objection)


class _Work:
    def __init__(self, job: Job) -> None:
        self._job, self._path = job, Path(job.folder).resolve()
        self._owner = owner_of(self._path)
        with acting_as(self._owner):
            self._launch = launch_of(self._path, job.start_command)
            version = read_text(self._path / "PG_VERSION").strip()
            self._bindir = find_programs(version, last_command(self._path)[0])
            self._programs = Programs(self._bindir, self._owner, lambda _text: None)
            self._folder = DataFolder(self._path, self._programs)
            port = "" if look_at(self._path).half_written else self._folder.setting("port")
        if port not in ("", str(job.port)):
            raise UserError(f"the server in {self._path} has the port {port}, and so is not this node")

    def start(self, as_primary: bool) -> str:
        with locked(self._path) as lock, acting_as(self._owner):
            folder = DataFolder(self._path, Programs(self._bindir, self._owner, lambda _text: None, lock))
            _ask("begin")
            if folder.status():
                return "has been started by someone else"
            if (self._path / "standby.signal").exists() == as_primary:
                raise UserError("its standby.signal has changed meanwhile")
            folder.stop(cleanly=False)  # a killed postmaster's orphans
            folder.remove_dead_locks()
            if not as_primary:
                self._start(folder)
                return "has been started as a standby"
            folder.recover_from_crash()  # the long part, with no client let in: a failover may overtake it
            _ask("begin")
            try:
                self._start(folder)
                _ask("keep")
            except BaseException:
                folder.stop(cleanly=False)
                raise
            return "has been started as the primary"

    def _start(self, folder: DataFolder) -> None:
        log = self._launch.log
        start, deadline = log.stat().st_size if log.exists() else 0, time.monotonic() + _OPEN_SECONDS
        if self._launch.command:
            run_command(self._launch.command, "the start command", log)
        else:
            folder.start(log)
        while not folder.is_open() and time.monotonic() < deadline:
            if folder.has_ended():
                raise UserError(f"the server did not start{log_ending(log_since(log, start))}")
            time.sleep(0.05)

    def rejoin(self) -> str:
        job = self._job
        plan = Plan(
            self._path,
            job.source,
            name=job.name,
            default_name=f"node{job.node}",
            log=self._launch.log,
            start_command=self._launch.command,
            timeline=job.timeline,
            unattended=True,
        )
        said: list[str] = []  # kept back at first, so that a refusal is not announced anew at each attempt
        begun = False

        def tell(text: str) -> None:
            said.append(text)
            while begun and said:
                _send("tell", said.pop(0))

        def ready() -> None:
            nonlocal begun
            _ask("begin")
            begun = True

        outcome = rejoin(plan, Operator(tell, lambda text: _send("status", text), self._agrees), ready)
        kept = f"; it discarded {outcome.loss}, which is kept in {outcome.wal_copy}" if outcome.wal_copy else ""
        return f"is a standby of the primary again{kept}"

    def _agrees(self, loss: Loss) -> bool:
        setting, source = self._folder.setting, Source(self._programs, self._job.source)
        waits = setting("synchronous_standby_names") and setting("synchronous_commit") not in ("", "off", "local")
        rules = CommitRules(
            synchronous=bool(waits) and not source.exempts_from_waiting(),
            read_only=setting("default_transaction_read_only") == "on",
        )
        if objection := objection_to_discarding(loss.commits, bool(loss.doubt), self._job.rewindable, rules):
            raise WouldLoseCommits(f"a rejoin would discard {loss}, and {objection}")
        return True


def _give_up(_number: int, _frame: object) -> None:
    signal.signal(signal.SIGTERM, lambda _number, _frame: None)  # so that the clearing up is not cut short too
    raise UserError("it was called off")


def main() -> None:
    signal.signal(signal.SIGTERM, _give_up)
    try:
        job = json_codec.decode(Job, json.loads(sys.stdin.readline()))
        for name in [name for name in os.environ if name.startswith(_NOT_INHERITED)]:
            del os.environ[name]
        os.environ.update(job.variables)
        os.chdir("/")
        work = _Work(job)
        _send("done", work.rejoin() if job.step == "REJOIN" else work.start(job.step == "START_PRIMARY"))
    except WouldLoseCommits as error:
        _send("refused", str(error))
    except UserError as error:
        _send("failed", str(error))
    except OSError as error:
        _send("failed", f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except Exception as error:
        _send("failed", f"internal error: {error!r}")


if __name__ == "__main__":
    main()

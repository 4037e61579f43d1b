"""The steps of a rejoin: check all that can be checked, and then try the cheapest way first."""

import os
import pwd
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from greenpool.cluster.model import conninfo
from greenpool.cluster.rejoin.copying import Copy
from greenpool.cluster.rejoin.folder import DataFolder, last_command, read_text
from greenpool.cluster.rejoin.lock import locked
from greenpool.cluster.rejoin.loss import Loss, assess
from greenpool.cluster.rejoin.programs import (
    ProgramFailed,
    Programs,
    account,
    acting_as,
    find_programs,
    log_ending,
    log_since,
    owner_of,
    run_command,
)
from greenpool.cluster.rejoin.replacement import PREFIX, UNSOUND, OwnFiles, contents, fingerprint, remove
from greenpool.cluster.rejoin.source import Source
from greenpool.cluster.rejoin.wal_copy import WalCopy
from greenpool.config.state_files import sync
from greenpool.errors import UserError

_HOPELESS = re.compile(r".*(has already been removed|forked off|not in this server's history|is ahead of the WAL).*")
_SHUT_OUT = re.compile(r"could not connect to the primary.*(authentication failed|no password|pg_hba.conf|role \").*")
_MOST_OLD_FOLDERS = 2  # or a server that no copy mends would fill the disk
_WAYS = {"follow": "point it at the primary", "rewind": "rewind it", "copy": "replace its data by a copy"}


@dataclass(frozen=True, slots=True)
class Plan:
    folder: Path
    source: Mapping[str, str] = field(repr=False)  # libpq's options for the primary
    name: str = ""  # the standby's application_name
    default_name: str = "walreceiver"
    port: int | None = None  # for a folder that has no configuration of its own
    answers: bool = False  # something listens on the node's host and port
    method: str = "auto"
    slot: str = ""
    bindir: Path | None = None
    log: Path | None = None
    start_command: str = ""
    stop_command: str = ""
    keep_old: bool = False
    timeout: float = 60.0
    accept_loss: bool = False
    dry_run: bool = False
    keep_wal_in: Path | None = None
    timeline: int = 0  # the one that the primary must be on
    unattended: bool = False  # nobody reads our output, or clears up after a failure


@dataclass(frozen=True, slots=True)
class Operator:
    """Whoever runs the command."""

    tell: Callable[[str], None]
    progress: Callable[[str], None]
    agrees: Callable[[Loss], bool]


@dataclass(frozen=True, slots=True)
class RejoinResult:
    way: str  # follow, rewind or copy; in a dry run, the one that would be tried first
    loss: Loss
    wal_copy: Path | None


class Astray(UserError):
    """This way did not lead to a standby that follows the primary. Another may."""


def rejoin(plan: Plan, operator: Operator, ready: Callable[[], None]) -> RejoinResult:
    """`ready` is called before the first change, and again before each way. It may raise UserError."""
    owner = owner_of(plan.folder)
    with nullcontext(()) if plan.dry_run else locked(plan.folder) as lock, acting_as(owner):
        procedure = _Procedure(plan, owner, operator, lock)
        foreseen = procedure.announce()
        return foreseen if plan.dry_run else procedure.run(ready)


class _Procedure:
    def __init__(self, plan: Plan, owner: pwd.struct_passwd, operator: Operator, lock: Sequence[int]) -> None:
        """Changes nothing."""
        self._plan, self._tell, self._progress, self._agrees = plan, operator.tell, operator.progress, operator.agrees
        path = self._path = plan.folder.resolve()
        version = read_text(path / "PG_VERSION").strip()
        programs = Programs(plan.bindir or find_programs(version, last_command(path)[0]), owner, self._progress, lock)
        self._source = Source(programs, plan.source)
        self._facts = self._source.examine()
        if plan.timeline not in (0, self._facts.timeline):
            raise UserError(f"{self._source.place} is on timeline {self._facts.timeline}, and not on {plan.timeline}")
        if not version and not plan.bindir:
            programs.folder = find_programs(str(self._facts.version), None)
        self._folder, self._own_files = DataFolder(path, programs), OwnFiles(path, Path(owner.pw_dir))
        self._copy = Copy(path, self._source, self._facts)
        self._log = plan.log or path / "server.log"
        self._wal_copy = WalCopy(path, Path(owner.pw_dir), plan.keep_wal_in)
        self._unsound = self._own_files.stranded or (path / UNSOUND).exists()
        self._ways = self._choose_ways()
        self._settings = self._standby_settings()
        self._sync = ["--no-sync"] if self._folder.setting("fsync") == "off" else []
        self._was_running = bool(self._folder.processes())
        self._loss = self._assess()

    def _choose_ways(self) -> list[str]:
        control, path, facts = self._folder.control(), self._path, self._facts
        unsound = self._unsound
        running = bool(self._folder.processes())
        if self._plan.answers and not running:
            raise UserError(f"the node's server answers, but none runs in {path} here: is this its host and folder?")
        if control is None and contents(path) and not unsound:
            raise UserError(f"{path} is not a data folder, and is not empty")
        if control and control.system_id != facts.system_id:
            raise UserError(
                f"{path} holds another database, which the primary cannot replace (its system identifier is "
                f"{control.system_id}, not {facts.system_id}). If it is of no use, empty the folder yourself"
            )
        if control and running and not control.standby and self._folder.newest_timeline() >= facts.timeline:
            raise UserError(
                f"the server in {path} is a primary whose timeline is not older than that of {self._source.place}, "
                "so it may be the one in use. If it is not, stop it first"
            )
        ways = []
        if control and not unsound:
            # Until it has first been started, a copy's pg_control is that of the primary.
            unstarted = (path / "backup_label").exists() and (path / "standby.signal").exists()
            ways += ["follow"] if control.standby or unstarted else []
            # On one timeline pg_rewind finds nothing to do, however far the two have parted.
            set_aside = any(name.startswith(PREFIX) for name in os.listdir(path))  # which pg_rewind would delete
            ways += ["rewind"] if control.timeline != facts.timeline and not set_aside else []
        if self._plan.method == "rewind" and not ways:
            raise UserError(f"{path} cannot be rewound: it needs a copy")
        return {"auto": [*ways, "copy"], "rewind": ways, "copy": ["copy"]}[self._plan.method]

    def _standby_settings(self) -> dict[str, str]:
        """A server that has been a standby before keeps its own role, password and slot."""
        plan, folder = self._plan, self._folder
        before = conninfo.parse(folder.setting("primary_conninfo"))
        given = dict(plan.source)
        if "password" not in given and (password := os.environ.get("PGPASSWORD")):
            given["password"] = password
        options = conninfo.redirect(before or given, given["host"], given.get("port", 5432))
        if "dbname" in given or folder.setting("sync_replication_slots") == "on":  # which logs in to a database
            options["dbname"] = given.get("dbname") or options.get("dbname") or "postgres"
        self._name = plan.name or before.get("application_name") or folder.setting("cluster_name") or plan.default_name
        settings = {
            "primary_conninfo": conninfo.render(options | {"application_name": self._name}),
            "primary_slot_name": plan.slot or folder.setting("primary_slot_name"),
            "recovery_target_timeline": "latest",
        }
        if plan.port and not contents(self._path) and not self._own_files.stranded:
            settings["port"] = str(plan.port)
        return settings

    def _assess(self) -> Loss:
        control = self._folder.control()
        begun = (*self._own_files.fingerprints, *read_text(self._path / UNSOUND).split())
        if control is None or fingerprint(self._path) in begun:  # the run that began to overwrite it saw to its WAL
            return Loss()
        try:
            return assess(self._folder, control, self._source, self._facts.timeline)
        except (UserError, OSError, ValueError) as error:
            if not self._unsound:
                raise
            files = sorted(path for path in self._path.glob("pg_wal/*") if path.is_file())
            return Loss(doubt=f"an earlier rejoin was cut short, and the WAL cannot be read ({error})", files=files)

    def announce(self) -> RejoinResult:
        """Say what will happen. Raises UserError for a loss that the operator does not accept."""
        ways = ", or else ".join(_WAYS[way] for way in self._ways)
        self._tell(f"To make {self._path} a standby of {self._source.place}, rejoin will {ways}")
        self._seek_consent("Nothing was changed")
        return self._outcome(self._ways[0])

    def _outcome(self, way: str) -> RejoinResult:
        return RejoinResult(way, self._loss, self._wal_copy.path if self._loss.files else None)

    def _seek_consent(self, otherwise: str) -> None:
        loss, plan = self._loss, self._plan
        self._tell(f"Of what the primary lacks, this discards {loss}")
        if loss.files:
            self._wal_copy.require_room(loss.files)
            self._tell(f"That WAL is first copied to {self._wal_copy.path}")
        if loss.needs_consent and not (plan.accept_loss or plan.dry_run or self._agrees(loss)):
            raise UserError(
                f"{self._path} has what the primary lacks: {loss}. {otherwise}. Salvage what you need from it, "
                "and then run rejoin again with --accept-loss"
            )

    def _keep_wal(self) -> None:
        """Before any way is tried: even a standby that only turns to the primary drops what it has yet to replay."""
        if self._was_running:  # it may have written more since
            before, self._loss = self._loss, self._assess()
            if (self._loss.commits, self._loss.doubt) != (before.commits, before.doubt):
                self._seek_consent("Its server was stopped, and nothing was discarded")
        if self._loss.files:
            self._wal_copy.make(self._loss.files)
            self._tell(f"The WAL that is discarded has been copied to {self._wal_copy.path}")

    def _provide_slot(self) -> None:
        """With the node's server stopped. No way could succeed through a slot that is unusable."""
        name, deadline = self._settings["primary_slot_name"], time.monotonic() + self._plan.timeout
        if not name:
            return
        while (slot := self._source.slot(name)) and slot.physical and slot.active and time.monotonic() < deadline:
            self._progress(f'waiting for the slot "{name}" to come free')
            time.sleep(0.5)
        if slot and (slot.active or not slot.physical):
            what = "in use by another standby" if slot.physical else "a logical one"
            raise UserError(f'the slot "{name}" on the primary is {what}: name another in --slot')
        if slot and slot.invalid:
            self._tell(f'The primary has invalidated the slot "{name}", so it is made anew')
            self._source.drop_slot(name)
        if not slot or slot.invalid:
            self._source.create_slot(name)

    def run(self, ready: Callable[[], None]) -> RejoinResult:
        self._ask(ready)
        self._was_running |= bool(self._folder.processes())  # a booting host may have started it meanwhile
        self._stop()
        self._provide_slot()
        self._keep_wal()
        if stale := self._own_files.set_aside_if_stale():
            self._tell(f"The configuration files that an earlier rejoin left are not used. They are now in {stale}")
        for way in self._ways:
            self._ask(ready)
            try:
                self._stop()
                self._folder.remove_dead_locks()
                if way != "follow":
                    (self._rewind if way == "rewind" else self._replace)()
                self._start()
            except UserError as error:
                if way == self._ways[-1] or not isinstance(error, Astray | ProgramFailed):
                    raise UserError(f"{error}{self._whereabouts(way)}") from None
                self._tell(f"That did not work: {error}")
            else:
                self._clear_up()
                return self._outcome(way)
        raise AssertionError("there is always a way to try")

    def _ask(self, ready: Callable[[], None]) -> None:
        with acting_as(account(os.getuid())):
            ready()

    def _whereabouts(self, way: str) -> str:
        if way != "copy":
            return ""
        old = self._copy.data.old
        return f"\nThe old data is in {old}." if old.exists() else f"\nNothing was removed from {self._path}."

    def _stop(self) -> None:
        if not self._folder.processes():
            return
        self._tell(f"Stopping the server in {self._path}")
        if self._plan.stop_command:
            run_command(self._plan.stop_command, "--stop-command")
        control = self._folder.control()
        # A primary's last checkpoint would recycle the WAL that pg_rewind needs.
        self._folder.stop(cleanly=bool(control and control.standby))

    def _rewind(self) -> None:
        self._tell(f"Rewinding {self._path} to the history of {self._source.place}")
        control = self._folder.control()
        if control and not control.clean and not control.standby:
            self._folder.recover_from_crash()
        try:
            self._source.show_timeline(self._facts.timeline)
        except UserError as error:
            raise Astray(str(error)) from None
        options = ("-D", self._path, "--progress", "--no-ensure-shutdown", "--write-recovery-conf", *self._sync)
        # After a power cut the host may start the half-written server. pg_rewind removes this file only near its end.
        signal = self._path / "standby.signal"
        was_standby = signal.exists()
        signal.touch(0o600)
        sync(self._path)
        try:
            with self._overwriting():
                self._source.run("pg_rewind", "--source-server", *options)
        except ProgramFailed as error:
            if "need to copy" not in error.output and "error:" in error.output:  # it gave up before its first change
                (self._path / UNSOUND).unlink()
                if not was_standby:
                    signal.unlink(missing_ok=True)
            raise

    def _replace(self) -> None:
        if self._plan.unattended and len(earlier := self._copy.data.earlier()) >= _MOST_OLD_FOLDERS:
            raise UserError(f"no further copy is made while the old data of earlier ones is kept, as in {earlier[0]}")
        self._tell(f"Copying {self._source.place} to {self._copy.data.new}")
        self._copy.fetch(*self._sync)
        (self._copy.data.new / "standby.signal").touch(0o600)
        with self._overwriting(self._copy.data.new):
            self._copy.put_in_place()

    @contextmanager
    def _overwriting(self, incoming: Path | None = None) -> Iterator[None]:
        with self._own_files.preserved(incoming):
            try:
                yield
            except BaseException:
                (self._path / UNSOUND).touch(0o600)
                (self._path / UNSOUND).write_text(fingerprint(self._path))
                raise

    def _start(self) -> None:
        self._folder.make_standby(self._settings)
        self._provide_slot()  # a long copy can outlast it
        self._tell(f"Starting it as a standby of {self._source.place}")
        goal, since = self._source.mark()
        start = self._log.stat().st_size if self._log.exists() else 0
        if self._plan.start_command and self._plan.unattended:
            run_command(self._plan.start_command, "the start command", self._log)
        elif self._plan.start_command:
            run_command(self._plan.start_command, "--start-command")
        else:
            self._folder.start(self._log)
        self._await_streaming(goal, since, start)

    def _await_streaming(self, goal: int, since: float, log_start: int) -> None:
        """For as long as it makes headway."""
        delayed = self._folder.setting("recovery_min_apply_delay") not in ("", "0")
        began = moved = time.monotonic()
        last = (0, b"")
        while True:
            standby = self._source.standby(self._name, since)
            reached = standby[0 if delayed else 1] if standby else 0
            if reached >= goal and self._folder.is_open():
                return
            now, said = time.monotonic(), log_since(self._log, log_start)
            if self._folder.has_ended():
                raise Astray(f"the server did not start{log_ending(said)}")
            if not standby and (hopeless := _HOPELESS.search(said)):
                raise Astray(f"the server cannot follow the primary: {hopeless[0].strip()}")
            if not standby and (refusal := _SHUT_OUT.search(said)):  # a copy would be shut out just the same
                remedy = "Mend its primary_conninfo or the primary's pg_hba.conf, and run rejoin again"
                raise UserError(f"the server {refusal[0].strip()}. {remedy}")
            # While it replays its own WAL it does not connect, and only pg_control moves.
            state = (max(reached, last[0]), (self._path / "global/pg_control").read_bytes())
            if state != last:
                last, moved = state, now
            if now - moved > self._plan.timeout:
                raise Astray(f"the server has not caught up, nor moved for {self._plan.timeout:g} s{log_ending(said)}")
            if reached and now - began > 2:
                self._progress(f"{max(goal - reached, 0) >> 10} kB of WAL to replay")
            time.sleep(0.05 if now - began < 2 else 1)

    def _clear_up(self) -> None:
        for part in self._copy.parts:
            if part.old.exists() and not (self._plan.keep_old and contents(part.old)):
                remove(part.old)
            for path in part.earlier() if part.folder.exists() else ():
                self._tell(f"Old data is kept in {path}: remove it when you no longer need it")

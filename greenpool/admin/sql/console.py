"""Runs an admin command for a session."""

import logging
import time
from collections.abc import Callable, Sequence

import gevent

from greenpool.admin.sql import parameters, pause
from greenpool.admin.sql.access import require_admin
from greenpool.admin.sql.reports import REPORTS, Sources, text_columns
from greenpool.admin.tables.reads import ReadHistory
from greenpool.admin.tables.traffic import Averages
from greenpool.config import Config
from greenpool.config.databases import DEFAULT_CLUSTER
from greenpool.config.kinds import BadValue, Context, Seconds
from greenpool.errors import PgError, UserError
from greenpool.ipc.bus import CONTROL, SUPERVISOR, Bus, BusError
from greenpool.ipc.memory import Shared
from greenpool.session.console import Caller, Column, Result
from greenpool.sql.admin import AdminCommand, Verb, parse_admin

log = logging.getLogger(__name__)

_EXPLAIN_COLUMNS = text_columns(("question", "answer", "reason"))
_RELOAD_SECONDS = _RESUME_SECONDS = 60.0
_LONGEST_NAP = 2.0  # so that a reload of stats_period is noticed


class Console:
    """One for each worker, made when it starts: it also takes the samples behind SHOW STATS and SHOW POOL_READS."""

    def __init__(self, bus: Bus, shared: Shared, config: Callable[[], Config]) -> None:
        self._bus = bus
        self._shared = shared
        self._config = config
        self._averages = Averages(shared.counters.database_totals(), time.monotonic())
        self._read_histories = {DEFAULT_CLUSTER: ReadHistory(shared, kept=2)}
        self._sampler = gevent.spawn(self._sample_for_ever)

    def close(self) -> None:
        self._sampler.kill()

    def run(self, text: str, caller: Caller) -> Result:
        try:
            return self._run(_parse(text), caller)
        except BusError as error:
            raise PgError("58000", str(error), hint="A process may be restarting. Try again.") from None

    def columns(self, text: str, caller: Caller) -> Sequence[Column] | None:
        """The columns that `run` would give, or None for a command without rows."""
        command = _parse(text)
        if command.verb is Verb.SHOW:
            return REPORTS[command.name].columns
        if command.verb is Verb.SHOW_PARAMETER:
            return parameters.show(command.name, caller).columns
        return _EXPLAIN_COLUMNS if command.verb is Verb.EXPLAIN else None

    def _run(self, command: AdminCommand, caller: Caller) -> Result:
        match command.verb:
            case Verb.SHOW:
                return self._show(command.name, caller)
            case Verb.SHOW_PARAMETER:
                return parameters.show(command.name, caller)
            case Verb.SET:
                return parameters.set_value(command.name, command.value, caller)
            case Verb.RESET:
                return parameters.reset(command.name, caller)
            case Verb.EXPLAIN:
                return Result("EXPLAIN", _EXPLAIN_COLUMNS, caller.explain(command.value or ""))
            case Verb.DELETE_CACHED:
                outcome = "deleted." if caller.forget_cached(command.value or "") else "does not exist for"
                return Result("SET", notices=[f'query cache {outcome} query: "{command.value}"'])
            case _:
                return self._steer(command, caller)

    def _show(self, name: str, caller: Caller) -> Result:
        report = REPORTS[name]
        if report.for_admins:
            require_admin(caller, f"run SHOW {name.upper()}")
        shared = self._shared.for_cluster(caller.cluster)
        if caller.cluster not in self._read_histories:
            self._read_histories[caller.cluster] = ReadHistory(shared, kept=2)
        rows = report.rows(Sources(self._bus, shared, self._averages, self._read_histories[caller.cluster], caller))
        return Result(f"SELECT {len(rows)}" if name.startswith("pool_") else "SHOW", report.columns, rows)

    def _steer(self, command: AdminCommand, caller: Caller) -> Result:
        tag, database = command.verb.value, command.name or None
        require_admin(caller, f"run {tag}")
        if command.verb is Verb.PAUSE and database in (None, caller.database) and not caller.let_go():
            hint = "End the transaction or the pin, or connect to the database pgbouncer."
            raise PgError("25001", "PAUSE would wait for this session's own server connection", hint=hint)
        who = {"user": caller.user, "database": caller.database}
        log.info('%s%s requested by user "%s"', tag, f' of "{database}"' if database else "", caller.user, extra=who)
        if command.verb is Verb.RELOAD:
            return Result(tag, notices=self._reload())
        if command.verb is Verb.RESUME and database and None in self._shared.paused():
            raise PgError("55000", "all databases are paused together", hint="Run RESUME without a database.")
        if command.verb is Verb.PAUSE:
            timeout = caller.settings.pause_timeout if command.value is None else _seconds(command.value)
            pause.pause(self._bus, caller, database, timeout, is_new=database not in self._shared.paused())
        elif command.verb is Verb.RESUME:
            self._resume(database)
        else:
            self._bus.gather("reconnect", database)
        return Result(tag)

    def _resume(self, database: str | None) -> None:
        try:
            self._bus.call(CONTROL, "resume", database, timeout=_RESUME_SECONDS)
        except BusError:
            raise
        except UserError as error:
            raise PgError("58000", f"RESUME could not be carried out: {error}") from None

    def _reload(self) -> list[str]:
        try:
            return list(self._bus.call(SUPERVISOR, "reload", timeout=_RELOAD_SECONDS))
        except BusError:
            raise
        except UserError as error:
            raise PgError("F0000", str(error), hint="The settings from before still apply.") from None

    def _sample_for_ever(self) -> None:
        """Periods end by the clock, so that every worker gives the same averages."""
        last = time.time()
        while True:
            period = self._config().settings.stats_period
            gevent.sleep(min(period - time.time() % period, _LONGEST_NAP))
            if (now := time.time()) // period != last // period:
                self._averages.sample(self._shared.counters.database_totals(), time.monotonic())
                for history in self._read_histories.values():
                    history.sample()
                last = now


def _seconds(text: str) -> float:
    try:
        return Seconds().parse(text, Context(warn=lambda _: None))
    except BadValue as problem:
        raise PgError("22023", f"invalid TIMEOUT: {problem}") from None


def _parse(text: str) -> AdminCommand:
    command = parse_admin(text)
    if command is None:
        raise PgError("42601", "this database takes only admin commands", hint="SHOW HELP lists them.")
    if command.verb is Verb.INVALID:
        raise PgError("42601", command.value or "", hint="SHOW HELP lists greenpool's commands.")
    return command

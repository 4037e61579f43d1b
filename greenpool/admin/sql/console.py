"""Runs an admin command for a session."""

import time
from collections.abc import Callable, Sequence

import gevent

from greenpool.admin.sql import parameters
from greenpool.admin.sql.access import require_monitor, require_monitor_as_pgbouncer
from greenpool.admin.sql.activity import ShowActivity
from greenpool.admin.sql.reports import REPORTS, Sources, text_columns
from greenpool.admin.sql.steering import Steering
from greenpool.admin.tables.reads import ReadHistory
from greenpool.admin.tables.traffic import Averages
from greenpool.config import Config
from greenpool.config.databases import CONSOLE, DEFAULT_CLUSTER
from greenpool.errors import PgError
from greenpool.ipc.bus import Bus, BusError
from greenpool.ipc.memory import Shared
from greenpool.session.console import Caller, Column, Result
from greenpool.sql.admin import DRIVER_SETTINGS, AdminCommand, Verb, parse_admin, parse_console

_EXPLAIN_COLUMNS = text_columns(("question", "answer", "reason"))
_ABOUT_ALL_DATABASES = ("stats", "pool_status")
_LONGEST_NAP = 2.0  # so that a reload of stats_period is noticed


class Console:
    """One for each worker, made when it starts: it also takes the samples behind SHOW STATS and SHOW POOL_READS."""

    def __init__(self, bus: Bus, shared: Shared, config: Callable[[], Config]) -> None:
        self._bus = bus
        self._shared = shared
        self._config = config
        self._steering = Steering(bus, shared, config)
        self._activity = ShowActivity(bus)
        self._averages = Averages(shared.counters.database_totals(), time.monotonic())
        self._read_histories = {DEFAULT_CLUSTER: ReadHistory(shared, kept=2)}
        self._sampler = gevent.spawn(self._sample_for_ever)

    def close(self) -> None:
        self._sampler.kill()

    def run(self, text: str, caller: Caller) -> Result:
        try:
            return self._run(_parse(text, caller), caller)
        except BusError as error:
            raise PgError("58000", str(error), hint="A process may be restarting. Try again.") from None

    def columns(self, text: str, caller: Caller) -> Sequence[Column] | None:
        """The columns that `run` would give, or None for a command without rows."""
        command = _parse(text, caller)
        if command.verb is Verb.SHOW:
            return REPORTS[command.name].columns
        if command.verb is Verb.SHOW_PARAMETER:
            return parameters.show(command.name, caller).columns
        if command.verb is Verb.SHOW_DRIVER_SETTING:
            return [Column(command.name)]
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
            case Verb.SHOW_DRIVER_SETTING:
                return Result("SHOW", [Column(command.name)], [(DRIVER_SETTINGS[command.name],)])
            case Verb.SET_DRIVER_SETTING:
                return Result("SET", notices=[f"SET ignored: {command.name} has no effect in the admin database"])
            case Verb.TAKE_OVER:
                hint = "`greenpool restart` replaces the running program and keeps its clients."
                raise PgError("0A000", f"{command.verb.value} are not supported", hint=hint)
            case Verb.EMPTY:
                return Result("")
            case _:
                return self._steering.run(command, caller)

    def _show(self, name: str, caller: Caller) -> Result:
        report = REPORTS[name]
        if report.for_admins:
            require_monitor(caller, f"run SHOW {name.upper()}")
        elif name in _ABOUT_ALL_DATABASES:
            require_monitor_as_pgbouncer(caller, f"run SHOW {name.upper()}")
        shared = self._shared.for_cluster(caller.cluster)
        if caller.cluster not in self._read_histories:
            self._read_histories[caller.cluster] = ReadHistory(shared, kept=2)
        history = self._read_histories[caller.cluster]
        rows = report.rows(Sources(self._bus, shared, self._config(), self._averages, history, caller, self._activity))
        return Result(f"SELECT {len(rows)}" if name.startswith("pool_") else "SHOW", report.columns, rows)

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


def _parse(text: str, caller: Caller) -> AdminCommand:
    command = parse_console(text) if caller.database == CONSOLE else parse_admin(text)
    if command is None:
        raise PgError("42601", "this database takes only admin commands", hint="SHOW HELP lists them.")
    if command.verb is Verb.INVALID:
        raise PgError("42601", command.value or "", hint="SHOW HELP lists greenpool's commands.")
    return command

"""The commands that change what greenpool does, for every client."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from greenpool.admin.sql import pause, statement_limits
from greenpool.admin.sql.access import require_admin
from greenpool.admin.tables.census import take_headcount
from greenpool.config import Config
from greenpool.config.databases import CONSOLE
from greenpool.config.errors import excerpt
from greenpool.config.kinds import BadValue, Context, Seconds
from greenpool.errors import PgError, UserError
from greenpool.ipc.bus import CONTROL, SUPERVISOR, Bus, BusError
from greenpool.ipc.memory import Shared
from greenpool.session.console import Caller, Result
from greenpool.sql.admin import AdminCommand, Verb

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 60.0
_POLL = 0.05
_PAUSED_BY_NAME = 100  # a KILL of more databases than this pauses all of them together
_STOP_MODES = {"": "fast", "wait_for_servers": "smart", "wait_for_clients": "patient"}


class Steering:
    def __init__(self, bus: Bus, shared: Shared, config: Callable[[], Config]) -> None:
        self._bus = bus
        self._shared = shared
        self._config = config

    def run(self, command: AdminCommand, caller: Caller) -> Result:
        verb, database = command.verb, command.name or None
        require_admin(caller, f"run {verb.value}")
        if verb is Verb.SET_FOR_ALL:
            return self._set(command.name, command.value, caller)
        if verb in (Verb.BLOCK_STATEMENT, Verb.LIMIT_STATEMENT, Verb.ALLOW_STATEMENT):
            return self._limit(command, caller)
        if database is not None:
            self._check_name(verb, database)
        if verb is Verb.PAUSE and database in (None, caller.database) and not caller.let_go():
            hint = "End the transaction or the pin, or connect to the database pgbouncer."
            raise PgError("25001", "PAUSE would wait for this session's own server connection", hint=hint)
        argument = f' of "{database}"' if database else f" {command.value.upper()}" if command.value else ""
        self._tell_request(verb.value + argument, caller)
        notices = []
        match verb:
            case Verb.RELOAD:
                notices = self._ask(
                    SUPERVISOR, "reload", sqlstate="F0000", hint="The settings from before still apply."
                )
            case Verb.PAUSE:
                timeout = caller.settings.pause_timeout if command.value is None else _seconds(command.value)
                pause.pause(self._bus, caller, database, timeout, is_new=database not in self._shared.paused())
            case Verb.RESUME:
                self._resume(database)
            case Verb.RESET_STATEMENTS:
                self._shared.statistics.reset()
            case Verb.RECONNECT:
                self._bus.gather("reconnect", database)
            case Verb.WAIT_CLOSE:
                while any(self._bus.gather("yet_to_close", database)):
                    caller.nap(_POLL)
            case Verb.DISABLE | Verb.ENABLE:
                self._ask(SUPERVISOR, "disable", database, verb is Verb.DISABLE)
            case Verb.KILL:
                self._kill(database)
            case Verb.KILL_CLIENT:
                self._kill_client(int(command.value or 0))
            case Verb.SHUTDOWN:
                self._shut_down(_STOP_MODES[command.value or ""], caller)
        return Result(verb.value, notices=notices)

    def _check_name(self, verb: Verb, database: str) -> None:
        """A pause or a DISABLE can be ended even if a reload has removed the entry."""
        if database == CONSOLE:
            raise PgError("55000", f"{verb.value} does not apply to the admin database")
        if not self._config().entry(database) and database not in self._shared.paused() | self._shared.disabled():
            raise PgError("3D000", f"no such database: {database}", hint="SHOW DATABASES lists them.")

    def _ask(self, address: int, name: str, *args: object, sqlstate: str = "58000", hint: str = "") -> Any:
        try:
            return self._bus.call(address, name, *args, timeout=_ANSWER_SECONDS)
        except BusError:
            raise
        except UserError as error:
            raise PgError(sqlstate, str(error), hint=hint) from None

    def _set(self, name: str, text: str | None, caller: Caller) -> Result:
        notices = self._ask(SUPERVISOR, "set", name, text, sqlstate="22023", hint="Nothing was changed.")
        self._tell_request(f"SET of {excerpt(name)}", caller)  # the value may be a password
        return Result("SET", notices=notices)

    def _limit(self, command: AdminCommand, caller: Caller) -> Result:
        notices = statement_limits.run(self._bus, self._shared, command)
        options = "".join(f" {name.upper()} {value.strip()}" for name, value in command.options)
        self._tell_request(f"{command.verb.value} {command.name}{options}", caller)
        return Result(command.verb.value.split()[1], notices=notices)

    def _resume(self, database: str | None) -> None:
        if database and None in self._shared.paused():
            raise PgError("55000", "all databases are paused together", hint="Run RESUME without a database.")
        self._ask(CONTROL, "resume", database)

    def _kill(self, database: str | None) -> None:
        """Without a name, each database in use is paused by its own, so that each can be resumed alone."""
        names: set[str | None] = {database}
        if database is None:
            in_use = {name for name, _ in take_headcount(self._bus).pools} - {CONSOLE}
            names = set(in_use) if len(in_use) <= _PAUSED_BY_NAME else {None}
        for name in names:
            self._ask(CONTROL, "pause", name)
        self._ask(CONTROL, "kill", database)

    def _kill_client(self, client_id: int) -> None:
        if not any(self._bus.gather("kill_client", client_id)):
            raise PgError("42704", f"client not found: {client_id}", hint="The column id of SHOW CLIENTS has them.")

    def _shut_down(self, mode: str, caller: Caller) -> None:
        self._ask(SUPERVISOR, "stop", mode)
        while mode == "fast":  # as in PgBouncer, the answer is the end of the connection
            caller.nap(1.0)

    def _tell_request(self, what: str, caller: Caller) -> None:
        text = f'{what} requested by user "{caller.user}"'
        log.info("%s", text, extra={"user": caller.user, "database": caller.database})
        with suppress(BusError):
            self._bus.cast(CONTROL, "event", text, logging.INFO)


def _seconds(text: str) -> float:
    try:
        return Seconds().parse(text, Context(warn=lambda _: None))
    except BadValue as problem:
        raise PgError("22023", f"invalid TIMEOUT: {problem}") from None

"""Random conversations of several clients, for the property tests.

The steps are chosen while talking to PostgreSQL itself. That gives the expected replies, and tells which clients
would be holding a connection, so that no step has to wait for one. Clients write only rows of their own, so that no
step waits for a lock either.
"""

import random

from tests.support.client import sqlstates
from tests.support.differential import Conversation, Party, flushed, leave, q, render_all, synced
from tests.support.messages import (
    SYNC,
    bind,
    close_statement,
    describe_statement,
    execute,
    extended,
    parse,
    query,
    run,
)
from tests.support.modes import ROLES

SETUP = f"""{ROLES}
CREATE SCHEMA one; CREATE SCHEMA two; GRANT USAGE ON SCHEMA one, two TO PUBLIC;
CREATE TABLE public.place AS SELECT 'public' AS name;
CREATE TABLE one.place AS SELECT 'one' AS name;
CREATE TABLE two.place AS SELECT 'two' AS name;
CREATE TABLE notes (who text, n int, PRIMARY KEY (who, n));
CREATE TABLE secret AS SELECT 'hidden' AS word;
GRANT ALL ON public.place, one.place, two.place, notes TO PUBLIC; GRANT SELECT ON secret TO ann;
CREATE FUNCTION become(text) RETURNS text STABLE LANGUAGE sql AS $$ SELECT set_config('app.tenant', $1, false) $$;
CREATE FUNCTION tune_in() RETURNS void LANGUAGE sql AS 'LISTEN alerts';
CREATE FUNCTION tune_out() RETURNS void LANGUAGE plpgsql AS 'BEGIN UNLISTEN news; END';
CREATE VIEW tuned AS SELECT pg_listening_channels();
"""
LOGINS = {
    "a": {},
    "b": {"application_name": "b", "DateStyle": "German"},
    "c": {"options": "-c work_mem=2MB -c search_path=two"},
    "d": {},
}
SETTINGS = {
    "work_mem": ["1MB", "5MB", "plenty"],
    "search_path": ["one", "two", "public"],
    "DateStyle": ["ISO", "SQL", "German"],
    "TimeZone": ["UTC", "Asia/Tokyo"],
    "application_name": ["x", "y"],
    "client_encoding": ["UTF8", "LATIN1"],
    "app.tenant": ["7", "8"],
    "track_io_timing": ["on", "off"],
    "default_transaction_read_only": ["on", "off", "off"],
    "default_transaction_isolation": ["repeatable read", "read committed"],
}
# A custom setting that PostgreSQL has never heard of is NULL, and '' on a connection where somebody once set it.
STATE = "SELECT session_user, current_user, chr(233), " + ", ".join(
    f"coalesce(current_setting('{name}', true), '')" for name in SETTINGS
)
RELEASES = {
    "temp": "DISCARD TEMP",
    "lock": "SELECT pg_advisory_unlock_all()",
    "listen": "UNLISTEN *",
    "cursor": "CLOSE ALL",
}


class Speaker:
    """Makes up one client's steps, and knows whether it may be holding a connection."""

    def __init__(self, who, rng, listen_pins):
        self.who, self.rng, self.listen_pins = who, rng, listen_pins
        self.overtaken = False  # another has spoken since its transaction began
        self.lock_key = rng.randrange(1 << 40)  # a new one for each login: the old session's lock may linger
        self.status = "I"
        self.unsynced = False
        self.pins = set()  # errs on the side of too many

    @property
    def holds(self):
        return self.status != "I" or self.unsynced or bool(self.pins if self.listen_pins else self.pins - {"listen"})

    def one_of(self, *choices):
        return self.rng.choice(choices)

    def name(self):
        return self.one_of("s0", "s1", "s2")

    def read(self):
        return self.one_of(
            STATE,
            STATE,
            "SELECT name FROM place",
            "SELECT who, count(*), sum(n) FROM public.notes GROUP BY who ORDER BY who",
            "SELECT word FROM public.secret",
            "SELECT timestamptz '2020-02-01 00:00 UTC'",
            f"SHOW {self.one_of('work_mem', 'search_path', 'role', 'transaction_isolation')}",
        )

    def write(self):
        n = self.rng.randrange(12)
        return self.one_of(
            f"INSERT INTO public.notes VALUES ('{self.who}', {n})",
            f"INSERT INTO public.notes VALUES ('{self.who}', {n}) ON CONFLICT DO NOTHING",
            f"DELETE FROM public.notes WHERE who = '{self.who}' AND n = {n} RETURNING n",
        )

    def setting(self):
        name = self.one_of(*SETTINGS)
        value = self.one_of(*SETTINGS[name])
        return self.one_of(
            f"SET {name} = '{value}'",
            f"SET {name} = '{value}'",
            f"SET LOCAL {name} = '{value}'",
            f"SELECT set_config('{name}', '{value}', {self.one_of('true', 'false')})",
            f"DO $$ BEGIN SET {name} = '{value}'; END $$",
            f"SELECT public.become('{self.rng.randrange(9)}')",
            self.one_of(f"RESET {name}", f"SET {name} TO DEFAULT", "RESET ALL"),
        )

    def identity(self):
        role = self.one_of("ann", "ben")
        return self.one_of(
            f"SET ROLE {role}",
            f"SET LOCAL ROLE {role}",
            f"SET SESSION AUTHORIZATION {role}",
            "RESET ROLE",
            "RESET SESSION AUTHORIZATION",
        )

    def control(self):
        if self.status == "I":
            modes = ("", "", "", " READ ONLY", " ISOLATION LEVEL REPEATABLE READ", " ISOLATION LEVEL SERIALIZABLE")
            begin = "BEGIN" + self.one_of(*modes)
            return self.one_of(begin, begin, begin, "COMMIT").replace("SERIALIZABLE", "SERIALIZABLE READ ONLY")
        return self.one_of("COMMIT", "COMMIT", "ROLLBACK", "SAVEPOINT s", "SAVEPOINT s", "ROLLBACK TO s", "RELEASE s")

    def preparable(self):
        return self.one_of(
            f"SELECT $1::int + {self.rng.randrange(8)}",
            "SELECT name, $1::int FROM place",
            "SELECT word, $1::int FROM public.secret",
            "SELECT count(*) FROM public.notes WHERE n <= $1::int",
            f"INSERT INTO public.notes VALUES ('{self.who}', $1::int) ON CONFLICT DO NOTHING",
            "SELECT set_config('app.tenant', $1::int::text, false)",
            "SELECT 6 / ($1::int - 1)",
        )

    def prepared_by_sql(self):
        return self.one_of(
            *[f"PREPARE {self.name()} AS {self.preparable()}", f"EXECUTE {self.name()} ({self.rng.randrange(9)})"] * 3,
            f"DEALLOCATE {self.name()}",
            self.one_of("DEALLOCATE ALL", "DISCARD PLANS", "DISCARD ALL"),
        )

    def pinning(self):
        pin, make, *uses = self.one_of(
            (
                "temp",
                "CREATE TEMP TABLE scratch AS SELECT 1 AS n",
                "INSERT INTO scratch VALUES (2)",
                "SELECT sum(n) FROM scratch",
                "DROP TABLE scratch",
            ),
            ("lock", f"SELECT pg_advisory_lock({self.lock_key})", f"SELECT pg_advisory_unlock({self.lock_key})"),
            ("cursor", "DECLARE held CURSOR WITH HOLD FOR SELECT generate_series(1, 9)", "FETCH 2 held", "CLOSE held"),
        )
        if self.rng.random() < (0.1 if pin in self.pins else 0.6):
            self.pins.add(pin)
            return make
        return self.one_of(*uses)

    def listening(self):
        # PostgreSQL may give a session that already listens what was committed shortly before a further LISTEN.
        if self.rng.random() < (0.3 if "listen" in self.pins else 0.7) and not self.overtaken:
            self.pins.add("listen")
            return self.one_of("LISTEN news", "LISTEN news", "LISTEN alerts", "SELECT public.tune_in()")
        unlisten = self.one_of("UNLISTEN news", "UNLISTEN alerts", "SELECT public.tune_out()")
        return self.one_of(unlisten, "SELECT pg_listening_channels()", "TABLE public.tuned")

    def notifying(self):
        channel, n = self.one_of("news", "news", "alerts"), self.rng.randrange(4)
        return self.one_of(f"NOTIFY {channel}, '{self.who}{n}'", f"SELECT pg_notify('{channel}', chr(233) || {n})")

    def mistake(self):
        return self.one_of("SELECT 1 / 0", "SELECT * FROM missing", "SELEC")

    def statement(self):
        weights = {
            self.read: 30,
            self.write: 10,
            self.setting: 18,
            self.identity: 6,
            self.control: 12 if self.status == "I" else 25,
            self.prepared_by_sql: 10,
            self.pinning: 20 if self.pins - {"listen"} else 4,
            self.listening: 8,
            self.notifying: 12,
            self.mistake: 3,
        }
        return self.rng.choices(list(weights), list(weights.values()))[0]()

    def extended_messages(self):
        name, value = self.one_of(self.name(), self.name(), ""), self.rng.randrange(9)
        listens = "listen" in self.pins
        return self.one_of(
            lambda: extended(self.statement()),
            lambda: extended(self.statement()),
            lambda: parse(self.preparable(), name),
            lambda: close_statement(name) + parse(self.preparable(), name) + run(name, value),
            lambda: run(name, value),
            lambda: bind(name, [value]) + execute(),
            # With only a Close, greenpool need not wait for a pinned listener's backend to send what it has.
            lambda: self.one_of(describe_statement(name), close_statement(name) + listens * extended("SELECT")),
        )()

    def next_step(self):
        chance = self.rng.random()
        if self.unsynced:
            return synced(self.extended_messages(), who=self.who)
        if self.status == "E" and chance < 0.7:
            return q(self.one_of("ROLLBACK", "COMMIT", "ROLLBACK TO s"), self.who)
        if self.status == "I" and self.pins and chance < (0.1 if self.pins == {"listen"} else 0.3):
            return q(self.one_of("DISCARD ALL", *(RELEASES[pin] for pin in sorted(self.pins) * 3)), self.who)
        return self.rng.choices(
            [
                lambda: q(self.statement(), self.who),
                lambda: q(f"{self.statement()}; {self.statement()}", self.who),
                lambda: synced(self.extended_messages(), who=self.who),
                lambda: synced(*(self.extended_messages() for _ in range(3)), who=self.who),
                lambda: synced(self.extended_messages(), SYNC, self.extended_messages(), who=self.who),
                lambda: flushed(extended(self.statement()), stops="C", who=self.who),
                lambda: leave(self.who),
            ],
            [50, 8, 25, 7, 5, 3, 2],
        )[0]()

    def heard(self, step, replies):
        self.unsynced = step.stops != "Z"
        if not self.unsynced:
            self.status = replies[-1].body.decode()
        self.overtaken &= self.status != "I" or self.unsynced
        if self.status == "I" and not sqlstates(replies):
            self.pins -= {pin for pin, sql in RELEASES.items() if step.data in (query(sql), query("DISCARD ALL"))}


def improvise(seed, server, database, length, connections=2, listen_pins=True):
    """A conversation in which no more than `connections` are ever needed, and PostgreSQL's replies to it."""
    rng = random.Random(seed)
    speakers = {who: Speaker(who, rng, listen_pins) for who in LOGINS}
    conversation, transcript = Conversation([], SETUP, LOGINS), []
    with Party(server, database, LOGINS) as party:

        def say(step):
            replies = party.perform(step)
            conversation.steps.append(step)
            transcript.append(render_all(replies))
            for other in speakers.values():
                other.overtaken |= other.who != step.who and other.status != "I"
            if step == leave(step.who):
                speakers[step.who] = Speaker(step.who, rng, listen_pins)
            else:
                speakers[step.who].heard(step, replies)

        for _ in range(length):
            holders = [speaker for speaker in speakers.values() if speaker.holds]
            say(rng.choice(holders if len(holders) >= connections else list(speakers.values())).next_step())
        for speaker in [speaker for speaker in speakers.values() if speaker.holds]:
            say(leave(speaker.who))
        transcript += [render_all(party.perform(step)) for step in conversation.all_steps()[len(transcript) :]]
    return conversation, transcript

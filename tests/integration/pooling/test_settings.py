"""A session's settings and identity follow it from connection to connection, and reach nobody else."""

import pytest

from tests.support.differential import Conversation, leave, q, synced
from tests.support.messages import extended, parse, run
from tests.support.modes import ROLES, every_mode

SETUP = f"""{ROLES}
CREATE TABLE secret AS SELECT 'hidden' AS word;
CREATE FUNCTION become(text) RETURNS text STABLE LANGUAGE sql AS $$ SELECT set_config('app.tenant', $1, false) $$;
CREATE PROCEDURE widen() LANGUAGE plpgsql AS $$ BEGIN SET work_mem = '11MB'; END $$;
"""
SHOW = (
    "SELECT session_user, current_user, current_setting('search_path'), current_setting('work_mem'), "
    "current_setting('default_transaction_read_only'), coalesce(current_setting('app.tenant', true), ''), "
    "current_setting('statement_timeout'), current_setting('application_name'), date '2020-02-01', 0.1::float8 * 3"
)


def shown(*steps):
    """The steps, with the state read after each."""
    return [part for step in steps for part in (step, SHOW)]


CONVERSATIONS = {
    "role, read-only and search path stay with their client": Conversation(
        [
            "SET ROLE ann",
            "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY",
            "SELECT pg_catalog.set_config('search_path', '', false)",
            *(SHOW, q(SHOW, "b"), "SELECT * FROM public.secret", q("SELECT * FROM secret", "b")),
            *("CREATE TABLE public.mine ()", q("CREATE TABLE mine ()", "b"), leave(), SHOW),
        ],
        SETUP,
        expect="'ann'.*42501.*hidden.*25006",
    ),
    "start-up parameters are the defaults": Conversation(
        [
            SHOW,
            *shown("SET search_path = public; SET statement_timeout = 0; SET extra_float_digits = 3", "RESET ALL"),
            *shown("SET work_mem = '9MB'", "RESET work_mem", "SET search_path = x", "SET search_path TO DEFAULT"),
            *shown("SET application_name = other", "DISCARD ALL", "BEGIN", "RESET ALL", "COMMIT"),
            *(
                f"RESET ALL; {SHOW}",
                f"RESET search_path;; {SHOW}; RESET work_mem -- last",
                "RESET ALL; SELECT 'é', nope",
            ),
            *("RESET ALL; BEGIN ISOLATION LEVEL SERIALIZABLE", "SELECT 1 / 0", "RESET ALL", "ROLLBACK"),
            synced(extended("RESET search_path"), extended(SHOW)),
            q(SHOW, "b"),
        ],
        SETUP,
        {
            "a": {
                "extra_float_digits": "0",
                "search_path": "pg_catalog, public",
                "DateStyle": "German",
                "application_name": "it's mine",
                "options": r"-c statement_timeout=50s --work_mem=5MB -capp.tenant=two\ words",
            }
        },
        expect=r"5MB', 'off', 'two words', '50s'.*01\.02\.2020",
    ),
    "rollback and savepoints undo settings": Conversation(
        [
            *shown("BEGIN", "SET work_mem = '5MB'", "ROLLBACK"),
            *shown("BEGIN", "SET work_mem = '6MB'", "SAVEPOINT s", "SET work_mem = '8MB'", "SET ROLE ann"),
            *shown("ROLLBACK TO s", "SET LOCAL DateStyle = German", "COMMIT"),
            *shown("BEGIN", "SET app.tenant = 'lost'", "SELECT 1 / 0", "COMMIT"),
            *shown("BEGIN", "SET app.tenant = 'kept'", "SET LOCAL app.tenant = 'brief'", "COMMIT"),
            *shown("SET work_mem = '9MB'; SELECT 1 / 0", "SET work_mem = '10MB'; COMMIT; SELECT 1 / 0"),
            *shown(synced(extended("SET DateStyle = SQL"), extended("SELECT 1 / 0")), "SET LOCAL work_mem = '1MB'"),
            *shown("SET work_mem = 'plenty'", "SET no_such_setting = 1", "SET ROLE nobody_at_all"),
        ],
        SETUP,
        expect="'6MB', 'off', 'kept'.*'10MB'.*22023.*42704",
    ),
    "identity": Conversation(
        [
            "SET track_io_timing = on",  # only a superuser may, so it has to be replayed before the role is
            *shown("SET ROLE ann", "SHOW track_io_timing", "RESET ALL", "RESET ROLE"),
            *shown("SET SESSION AUTHORIZATION ben", "SET ROLE ann", "SELECT * FROM secret"),
            *shown("RESET SESSION AUTHORIZATION", "SELECT set_config('role', 'ben', false)", "SET ROLE NONE"),
            *shown("SET SESSION AUTHORIZATION ann", "DISCARD ALL", "SELECT * FROM secret"),
        ],
        SETUP,
        expect="'ben', 'ben'.*42501.*hidden",
    ),
    "set_config by parameters": Conversation(
        [
            *shown(synced(extended("SELECT set_config($1, $2, false)", "app.tenant", "7"))),
            synced(parse("SELECT set_config($1, $2, $3)", "s0")),
            *shown(synced(run("s0", "work_mem", "5MB", "f")), synced(run("s0", "work_mem", "6MB", "t"))),
            *shown(synced(run("s0", "app.tenant", "'); DROP TABLE secret; --\\", "f"))),
            *shown("SELECT set_config('app.tenant', word, false) FROM secret"),
            *shown("SELECT set_config('search_path', '\"A, b\", public', false)", "SET search_path = ''"),
        ],
        SETUP,
        expect="'5MB'.*DROP TABLE.*hidden",
    ),
    "settings made inside functions": Conversation(
        shown(
            "SELECT become('by a stable function')",
            "DO $$ BEGIN PERFORM set_config('app.tenant', 'by a block', false); SET DateStyle = German; END $$",
            "CALL widen()",
            "DO $$ BEGIN SET ROLE ann; END $$",
        ),
        SETUP,
        expect="'ann', .*'11MB', 'off', 'by a block'",
    ),
    "encodings and string syntax": Conversation(
        [
            "SET app.tenant = 'é'",
            *shown("SET client_encoding = LATIN1", q(b"SET app.tenant = '\xe8'"), "RESET client_encoding"),
            *shown("SET standard_conforming_strings = off", r"SELECT 'a\'; DELETE FROM secret; --'"),
            *shown(r"SET app.tenant = E'back\\slash'", "SET TIME ZONE 'Asia/Tokyo'", "SET TIME ZONE -3"),
            "SELECT timestamptz '2020-01-01 00:00 UTC', word FROM secret",
            "SET client_encoding = SJIS",
            q(b"SELECT '\x95\x5c', 1"),  # the second byte of this character is a backslash
        ],
        SETUP,
        expect="è.*2019-12-31 21:00:00-03",
    ),
    "defaults of the role and the database": Conversation(
        shown("SELECT 1", "SET work_mem = '5MB'", "RESET ALL"),
        SETUP + "DO $$ BEGIN EXECUTE format('ALTER ROLE ann IN DATABASE %I SET work_mem = 3000', current_database());"
        "EXECUTE format('ALTER DATABASE %I SET app.tenant = 9', current_database()); END $$",
        {"a": {"user": "ann"}},
        expect="'3000kB', 'off', '9'",
    ),
}


@every_mode
@pytest.mark.parametrize("name", CONVERSATIONS)
def test_replies_match_postgres(same_as_postgres, name, mode):
    same_as_postgres(CONVERSATIONS[name], mode)

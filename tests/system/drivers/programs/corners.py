"""psycopg 3's corners, whose own suite is not in its package on PyPI. It connects as PGHOST and its kin say."""

import datetime
import threading
from contextlib import closing, suppress

import psycopg
from psycopg import pq

LISTED = "SELECT name, statement, parameter_types::text FROM pg_prepared_statements ORDER BY name"


def step(function):
    """Runs it at once, on a connection of its own, and prints all that it yields."""
    seen = []
    with closing(psycopg.connect(autocommit=True)) as db:
        try:
            for each in function(db):
                seen.append(each)
        except psycopg.Error as error:
            seen.append((type(error).__name__, error.sqlstate, db.closed))
    print(f"{function.__name__.replace('_', ' ')}: {seen!a}", flush=True)


def rows(db, sql, *values, **options):
    try:
        cursor = db.execute(sql, values or None, **options)
    except psycopg.Error as error:
        return error.sqlstate, error.diag.message_primary, error.diag.statement_position, db.info.transaction_status
    return cursor.fetchall() if cursor.description else cursor.statusmessage


@step
def tables(db):
    yield rows(db, "CREATE TABLE t (i int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, s text); CREATE SEQUENCE n")


@step
def prepared_statements_come_and_go(db):
    db.prepare_threshold, db.prepared_max = 1, 2
    for value in [1, 1, "a", "a", 1.5, 1.5, datetime.date(2020, 1, 2), datetime.date(2020, 1, 2), 1]:
        yield rows(db, "SELECT %s", value), rows(db, LISTED, prepare=False)
    with suppress(ZeroDivisionError), db.transaction():
        yield rows(db, "SELECT %s", 2, prepare=True)
        raise ZeroDivisionError
    yield rows(db, LISTED, prepare=False)


@step
def a_prepared_statement_meets_a_changed_type(db):
    for number in range(3):
        db.execute(f"CREATE TYPE mood AS ENUM ('m{number}'); CREATE TABLE moods (m mood)")
        yield rows(db, "SELECT %s::mood, * FROM moods RIGHT JOIN (SELECT) x ON true", f"m{number}", prepare=True)
        db.execute("DROP TABLE moods; DROP TYPE mood")


@step
def libpq_prepares_describes_and_pipes(db):
    raw = db.pgconn
    yield raw.prepare(b"p", b"SELECT $1::int8 + 1 AS a").status, raw.describe_prepared(b"p").param_type(0)
    yield raw.prepare(b"p", b"SELECT 2").error_message, raw.exec_prepared(b"q", []).error_message
    yield raw.exec_prepared(b"p", [b"x"]).error_message, raw.exec_prepared(b"p", []).error_message
    yield raw.close_prepared(b"p").status, raw.describe_prepared(b"p").error_message, raw.exec_(b"").status
    raw.enter_pipeline_mode()
    for sql in (b"INSERT INTO t VALUES (1)", b"SELECT no_such()", b"SELECT 1", None, b"SELECT count(*) FROM t", None):
        raw.send_query_params(sql, None) if sql else raw.pipeline_sync()
    statuses = []
    while statuses.count(pq.ExecStatus.PIPELINE_SYNC) < 2:
        if result := raw.get_result():
            statuses.append(result.status)
    raw.exit_pipeline_mode()
    yield statuses


@step
def pipelines(db):
    with db.pipeline() as pipeline:
        with db.transaction():
            db.execute("INSERT INTO t VALUES (1)")
            with suppress(psycopg.errors.DivisionByZero), db.transaction():
                db.execute("INSERT INTO t VALUES (2 / %s)", [0])
            db.execute("SET LOCAL TimeZone = 'Asia/Tokyo'")
            yield db.execute("SELECT '2020-01-01 0:00+0'::timestamptz::text").fetchone()
        cursor = db.cursor()
        cursor.executemany("INSERT INTO t VALUES (%s) RETURNING i", [[n] for n in range(2, 2000)], returning=True)
        yield cursor.fetchone()
        pipeline.sync()
        for sql in ("BEGIN", "INSERT INTO t VALUES (1)", "COMMIT"):  # only the last fails
            db.execute(sql)


@step
def copies(db):
    cursor = db.cursor()
    with suppress(ZeroDivisionError), cursor.copy("COPY t FROM STDIN") as copy:
        copy.write_row([5000, "given up"])
        raise ZeroDivisionError
    with suppress(psycopg.DataError), cursor.copy("COPY t FROM STDIN") as copy:
        copy.write("no number\tx\n" * 200_000)
    with suppress(ZeroDivisionError), cursor.copy("COPY (SELECT generate_series(1, 1000000)) TO STDOUT") as copy:
        copy.read_row()
        raise ZeroDivisionError
    with cursor.copy("COPY (SELECT max(i) FROM t) TO STDOUT (FORMAT BINARY)") as copy:
        copy.set_types(["int4"])
        yield list(copy.rows())


@step
def cursors_and_streams(db):
    with db.cursor("held", scrollable=True, withhold=True) as cursor:
        cursor.execute("SELECT i FROM t WHERE i < %s ORDER BY i", [9])
        cursor.scroll(5)
        yield cursor.fetchone(), rows(db, "SELECT name FROM pg_cursors WHERE name <> ''")
        cursor.scroll(-3)
        yield cursor.fetchmany(2)
    stream = db.cursor().stream("SELECT generate_series(1, 1000000)")
    yield next(stream)
    stream.close()
    yield from db.cursor().stream("SELECT 6 / (3 - n) FROM generate_series(1, 4) n")


@step
def encodings(db):
    for name, text in (("LATIN9", "\u20ac"), ("SJIS", "\u8868'"), ("EUC_JP", "\u65e5"), ("UTF8", "\u00e9")):
        db.execute(f"SET client_encoding = {name}")
        quoted = text.replace("'", "''")
        yield db.info.encoding, rows(db, f"SELECT '{quoted}' AS \"{text}\", %s", text, prepare=True)
        yield rows(db, f'SELECT * FROM "{text}"'), rows(db, f"SET app.x = '{quoted}'"), rows(db, "SHOW app.x")


@step
def transaction_attributes(db):
    db.autocommit = False
    shown = "SELECT current_setting('transaction_isolation'), current_setting('transaction_read_only')"
    for level in (None, *psycopg.IsolationLevel):
        for read_only in (None, True, False):
            db.isolation_level, db.read_only = level, read_only
            yield rows(db, shown), rows(db, "SELECT nextval('n') > 0")
            db.rollback()


@step
def two_phase_commit(db):
    db.autocommit = False
    db.tpc_begin(xid := db.xid(1, "global", "branch"))
    db.execute("SELECT count(*) FROM t")
    db.execute("DELETE FROM t WHERE i > 10")
    db.tpc_prepare()
    with psycopg.connect() as other:
        yield [each.gtrid for each in other.tpc_recover()], rows(other, "SELECT count(*) FROM t")
        other.rollback()
        other.tpc_commit(xid)
        yield rows(other, "SELECT count(*) FROM t"), other.tpc_recover()
    db.close()


@step
def notices_and_notifications(db):
    heard = []
    db.add_notice_handler(lambda notice: heard.append((notice.severity, notice.message_primary)))
    db.add_notify_handler(lambda notify: heard.append((notify.payload, notify.pid == db.info.backend_pid)))
    for sql in ("COMMIT", "BEGIN", "BEGIN", "SET LOCAL work_mem = '5MB'", "ROLLBACK", "SET LOCAL work_mem = '5MB'"):
        db.execute(sql)
    db.execute("SET client_min_messages = error; DROP TABLE IF EXISTS absent; LISTEN c; NOTIFY c, 'mine'")
    yield heard


@step
def cancel(db):
    done = threading.Event()

    def keep_cancelling():
        while not done.wait(0.3):
            db.cancel_safe()

    (thread := threading.Thread(target=keep_cancelling)).start()
    yield rows(db, "SELECT pg_sleep(60)")
    done.set()
    thread.join()
    yield rows(db, "SELECT 1")


@step
def the_server_ends_an_idle_transaction(db):
    db.execute("SET idle_in_transaction_session_timeout = 500")
    db.execute("BEGIN")
    yield list(db.notifies(timeout=10))


@step
def a_session_ends_itself(db):
    db.execute("SELECT pg_terminate_backend(pg_backend_pid())")
    yield "it goes on"

"""A small application on procrastinate: job_queue.py PORT install|work|defer."""

import logging
import sys
from datetime import UTC, datetime

import procrastinate

logging.basicConfig(level=logging.WARNING)
logging.getLogger("procrastinate.blueprints").setLevel(logging.ERROR)  # it warns of an app in the main module
port, action = sys.argv[1:]
app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=f"host=127.0.0.1 port={port} user=postgres"))


@app.task(name="note")
async def note(job, deferred):
    sql = "INSERT INTO done VALUES (%(job)s, %(deferred)s, clock_timestamp())"
    await app.connector.execute_query_async(sql, job=job, deferred=deferred)


async def fetch_and_tell(fetch=app.job_manager.fetch_job, **arguments):
    """Prints how many jobs it has fetched, whenever it finds no further one."""
    if job := await fetch(**arguments):
        fetched.append(job)
    else:
        print(len(fetched), flush=True)
    return job


if action == "work":
    fetched, app.job_manager.fetch_job = [], fetch_and_tell
    app.run_worker(fetch_job_polling_interval=3600, abort_job_polling_interval=3600)
    sys.exit()
with app.open():
    if action == "install":
        app.schema_manager.apply_schema()
        app.connector.get_sync_connector().execute_query(
            "CREATE TABLE done (job int, deferred timestamptz, ran timestamptz)"
        )
    else:
        for line in sys.stdin:
            print(note.defer(job=int(line), deferred=datetime.now(UTC).isoformat()), flush=True)

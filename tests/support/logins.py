"""Ways to knock at a door, and to read a configuration."""

import subprocess

import psycopg

from greenpool.config import Paths, load
from greenpool.lab.servers.instance import render
from greenpool.lab.servers.postgres import clean_environment, program


def make_config(folder, files=None, **parameters):
    for name, content in {"pgpool.conf": render(parameters), **(files or {})}.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        (folder / name).chmod(0o600)
    return load(Paths(folder / "pgpool.conf", key=folder / "key"))


def _options(target, user, password, options):
    # Nothing may come from the home folder of whoever runs the tests.
    nowhere = dict.fromkeys(("passfile", "sslcert", "sslkey", "sslrootcert", "sslcrl"), "/nonexistent")
    place = {"host": target.host, "port": target.port, "dbname": "postgres", "connect_timeout": 30}
    return {**nowhere, **place, "gssencmode": "disable", "user": user, "password": password, **options}


def connect(target, user="postgres", password="", **options):
    return psycopg.connect(autocommit=True, **_options(target, user, password, options))


def refusal(target, user="postgres", password="", **options):
    """Why the login fails, or None if it works."""
    try:
        with connect(target, user, password, **options) as connection:
            if "replication" not in options:
                assert connection.execute("SELECT session_user::text").fetchone() == (user,)
    except psycopg.OperationalError as error:
        return str(error)
    return None


def psql(target, user, password, sql="SELECT session_user", **options):
    """What psql prints, errors included."""
    conninfo = " ".join(f"{name}='{value}'" for name, value in _options(target, user, password, options).items())
    command = [program("psql"), "-XAtw", conninfo, "-c", sql]
    done = subprocess.run(command, capture_output=True, text=True, env=clean_environment(), timeout=60)
    return (done.stdout + done.stderr).strip()

"""The clients: where each comes from, and how to run it against an address."""

import json
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from greenpool.lab.servers.postgres import bin_directory, clean_environment

HERE = Path(__file__).parent
PROGRAMS = HERE.parent / "programs"
DATABASE = "test"
# Fixed, so that the list of known differences stays true. Raise them together with it.
VERSIONS = {
    "asyncpg": "0.32.0",
    "django": "5.2.20",
    "psycopg": "3.3.11",
    "psycopg-binary": "3.3.11",
    "psycopg2-binary": "2.9.13",
    "sqlalchemy": "2.1.10",
}
NODE_POSTGRES = "pg@8.16.3"


class Outcome(NamedTuple):
    result: str  # what is compared
    detail: str = ""


def python(work):
    return work / "venv" / "bin" / "python"


def pip(work, *words):
    subprocess.run([python(work), "-m", "pip", "--quiet", "--disable-pip-version-check", *words], check=True)


def install_libraries(work):
    if not python(work).exists():
        subprocess.run([sys.executable, "-m", "venv", work / "venv"], check=True)
    pinned = [f"{name}=={version}" for name, version in VERSIONS.items()]
    pip(work, "install", *pinned, "distro", "greenlet", "pytest", "pytest-timeout")


def environment(target):
    variables = clean_environment()
    place = {"PGHOST": target.host, "PGPORT": str(target.port), "PGUSER": "postgres", "PGDATABASE": DATABASE}
    return variables | place | {"PATH": f"{bin_directory()}:{variables['PATH']}", "PYTHONDONTWRITEBYTECODE": "1"}


@dataclass(frozen=True)
class Suite:
    """The tests in a project's source package, run on its installed library."""

    package: str
    folders: tuple[str, ...]  # what to take from the package
    arguments: tuple[str, ...]
    schema: str = ""
    variables: tuple[tuple[str, str], ...] = ()

    def folder(self, work):
        return work / f"{self.package}-{VERSIONS[self.package]}"

    def fetch(self, work):
        if self.folder(work).exists():
            return
        shutil.rmtree(scratch := work / "download", ignore_errors=True)
        wanted = f"{self.package}=={VERSIONS[self.package]}"
        pip(work, "download", "--no-deps", "--no-binary", self.package, wanted, "--dest", scratch)
        with tarfile.open(next(scratch.glob("*.tar.gz"))) as archive:
            top = archive.getnames()[0].split("/")[0]
        members = [f"{top}/{name}" for name in self.folders]
        subprocess.run(["tar", "-xzf", archive.name, "--no-same-owner", "-C", scratch, *members], check=True)
        (scratch / top).rename(self.folder(work))
        shutil.rmtree(scratch)

    def run(self, work, target, log, only=None):
        record, chosen = log.with_suffix(".jsonl"), log.with_suffix(".only")
        record.write_text("")
        variables = environment(target) | dict(self.variables) | {"CLIENTS_OUTCOMES": str(record)}
        if only is not None:
            chosen.write_text(json.dumps(sorted(only)))
            variables["CLIENTS_ONLY"] = str(chosen)
        folder = self.folder(work)
        shutil.copy(HERE / "outcomes.py", folder)
        (folder / "empty.ini").write_text("[pytest]\n")  # or pytest would look upward, and find our own settings
        settings = "pyproject.toml" if "pyproject.toml" in self.folders else "empty.ini"
        options = ["-c", settings, "-p", "outcomes", "-p", "no:cacheprovider", "--timeout=90", "--maxfail=100000"]
        arguments = [word.format(host=target.host, port=target.port, database=DATABASE) for word in self.arguments]
        with log.open("w") as output:
            command = [python(work), "-m", "pytest", *options, *arguments]
            subprocess.run(command, cwd=folder, env=variables, stdout=output, stderr=output)
        outcomes = {}
        for name, result, detail in map(json.loads, record.read_text().splitlines()):
            if name not in outcomes or outcomes[name].result != "failed":
                outcomes[name] = Outcome(result, detail)
        return outcomes


@dataclass(frozen=True)
class Program:
    """One of ours. Each line that it prints is `step: what it saw`."""

    file: str
    schema: str = ""

    def fetch(self, work):
        if self.file.endswith(".js") and not (work / "node_modules" / "pg").exists():
            subprocess.run(["npm", "install", "--silent", "--prefix", work, NODE_POSTGRES], check=True)

    def run(self, work, target, log, only=None):
        interpreter = {".js": "node", ".py": python(work), ".sh": "bash"}[Path(self.file).suffix]
        variables = environment(target) | {"NODE_PATH": str(work / "node_modules")}
        command = ["timeout", "300", interpreter, PROGRAMS / self.file]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        log.write_text(done.stdout + done.stderr)
        steps = (line.partition(": ") for line in done.stdout.splitlines())
        end = Outcome("failed" if done.returncode else "passed", done.stderr[-4000:])
        return {name: Outcome(seen) for name, _, seen in steps} | {"the end": end}


def sqlalchemy_suite(driver):
    files = [f"test/dialect/postgresql/test_{name}.py" for name in ("dialect", "on_conflict", "query", "types")]
    files += [f"test/engine/test_{name}.py" for name in ("execute", "reconnect", "transaction")]
    address = f"postgresql+{driver}://postgres@{{host}}:{{port}}/{{database}}"
    arguments = ("--dburi", address, "--backend-only", "test/dialect/test_suite.py", *files)
    schema = "CREATE SCHEMA test_schema; CREATE SCHEMA test_schema_2;"
    schema += "".join(f"CREATE EXTENSION {name};" for name in ("hstore", "citext", "btree_gist"))
    return Suite("sqlalchemy", ("test", "pyproject.toml", "setup.cfg", "lib"), arguments, schema)


CLIENTS = {
    "asyncpg": Suite(
        "asyncpg", ("tests",), ("tests", "--ignore=tests/test__sourcecode.py"), "", (("PGDATABASE", "postgres"),)
    ),
    "psycopg2": Suite(
        "psycopg2-binary",
        ("tests",),
        ("tests",),
        "CREATE EXTENSION hstore",
        (("PSYCOPG2_TESTDB", DATABASE), ("PSYCOPG2_TEST_REPL_DSN", "")),
    ),
    "sqlalchemy-psycopg": sqlalchemy_suite("psycopg"),
    "psycopg": Program("corners.py"),
    "sqlalchemy-orm": Program("orm.py"),
    "django": Program("migrations.py"),
    "node-postgres": Program("orders.js"),
    "pg_dump": Program("dump.sh"),
}

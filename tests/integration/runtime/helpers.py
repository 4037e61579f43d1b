import re
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from greenpool.lab.servers import host
from greenpool.lab.servers.postgres import clean_environment, program
from tests.support.client import Client, ServerError

NET_ADMIN_AND_RAW = 1 << 12 | 1 << 13


def named(instance, name):
    """The live children of the supervisor that have this process name."""
    pids = []
    for pid in instance.processes()[1:]:
        with suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text().strip() == name and host.is_alive(pid):
                pids.append(pid)
    return pids


def workers(instance):
    return named(instance, "greenpool-work")


def await_log(instance, text, count=1):
    def logged():
        return instance.log().count(text) >= count

    host.wait_until(lambda: instance.process.poll() is not None or logged(), f"{text!r} in the log", 60)
    assert logged(), f"greenpool ended without logging {text!r}"


def settled(instance):
    await_log(instance, " is ready, ")
    return instance


def refuses(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def refusal(instance, host):
    """The SQLSTATE with which a login fails, if it does."""
    try:
        Client(instance, host=host).close()
    except ServerError as error:
        return error.sqlstate


def leftovers(instance):
    return sorted(path.name for path in instance.directory.iterdir() if re.search(r"\.pid|\.s\.PGSQL", path.name))


@contextmanager
def running_pgbench(instance, database, *options):
    """Load that lasts as long as the block, which fails unless pgbench is still running without a complaint."""
    command = [program("pgbench"), "-h", instance.host, "-p", str(instance.port), "-U", "postgres", "-n", "-T", "280"]
    output = instance.directory / "pgbench.out"
    with output.open("w") as file:
        bench = subprocess.Popen([*command, *options, database], stdout=file, stderr=file, env=clean_environment())
    try:
        yield
        assert bench.poll() is None, output.read_text()
        assert not re.search("error|abort|fatal", output.read_text(), re.IGNORECASE), output.read_text()
    finally:
        bench.kill()
        bench.wait()


def capabilities(pid, kind="CapPrm"):
    return int(re.search(rf"{kind}:\s+(\w+)", Path(f"/proc/{pid}/status").read_text())[1], 16) & NET_ADMIN_AND_RAW

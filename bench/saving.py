"""A suite's outcome as a file of JSON, with what it was measured on."""

import functools
import json
import os
import platform
import re
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path

import greenpool
from bench.contenders import peer_version
from bench.results import Results, Target
from greenpool.errors import UserError
from greenpool.lab.servers.postgres import program, run

FORMAT = 1
ROOT = Path(__file__).resolve().parents[1]
SAVED = ROOT / "bench/saved"  # whole runs, from which the docs are made
TRIALS = ROOT / "build/bench"


@dataclass
class Outcome:
    suite: str
    setup: dict[str, str]
    results: list[Results]
    targets: list[Target]
    seconds: float
    error: str = ""  # what ended the suite early

    @property
    def failed(self) -> bool:
        return bool(self.error) or any(results.failures for results in self.results)

    def save(self, directory: Path) -> None:
        text = json.dumps({"format": FORMAT, **asdict(self)}, ensure_ascii=False)
        (directory / f"{self.suite}.json").write_text(text + "\n", encoding="utf-8")


def read(directory: Path) -> dict[str, Outcome]:
    outcomes = {}
    for path in sorted(directory.glob("*.json")):
        try:
            fields = json.loads(path.read_text(encoding="utf-8"))
            if fields.pop("format") != FORMAT:
                raise ValueError(f"it is not in format {FORMAT}")
            fields["results"] = [Results(**each) for each in fields["results"]]
            fields["targets"] = [Target(**each) for each in fields["targets"]]
            outcomes[fields["suite"]] = Outcome(**fields)
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"cannot read the results in {path}: {error}") from None
    return outcomes


def _peer(name: str) -> str:
    try:
        return ".".join(map(str, peer_version(name)))
    except UserError:
        return "not installed"


def commit(checkout: Path) -> str:
    try:
        return f" at {run(['git', '-C', checkout, 'rev-parse', '--short', 'HEAD']).strip()}"
    except (UserError, OSError):
        return ""


@functools.cache
def machine() -> dict[str, str]:
    model = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE) or [platform.machine()]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return {
        "Machine": f"{len(os.sched_getaffinity(0))} CPUs ({model[0]}), {memory:.0f} GB",
        "Linux": ".".join(platform.release().split(".")[:2]),
        "greenpool": greenpool.__version__ + commit(ROOT),
        "Python": f"{platform.python_version()}, gevent {metadata.version('gevent')}",
        "PostgreSQL": run([program("postgres"), "--version"]).split()[2],
        "PgBouncer": _peer("pgbouncer"),
        "Pgpool-II": _peer("pgpool"),
    }

"""The trial run before an online restart: can this version take over from the one that sent the proposal?

It says why not on stdout, or else writes the configuration that it has read to the descriptor that it was given.
"""

import importlib
import json
import pickle
import sys
from pathlib import Path
from typing import Any

from greenpool.config import Config, Paths
from greenpool.config.state_migration import has_old_state, prepare_work_dir
from greenpool.errors import UserError
from greenpool.ipc import plain
from greenpool.ipc.limits import MAX_WORKERS
from greenpool.ipc.memory import Shared
from greenpool.runtime.supervisor import online_restart
from greenpool.runtime.supervisor.configuration import load_checked
from greenpool.runtime.supervisor.preload import import_children
from greenpool.runtime.supervisor.worker_manager import worker_limit

_REMEDY = "stop greenpool and start it again"


def examine(proposal: dict[str, Any]) -> Config:
    if proposal["format"] != plain.FORMAT:
        formats = f"format {proposal['format']}, and the installed one in format {plain.FORMAT}"
        raise UserError(f"the running version exchanges data in {formats}; {_REMEDY}")
    Shared(proposal["shared"])
    config = load_checked(Paths(**{name: Path(path) for name, path in proposal["paths"].items()}))
    old, new = proposal["fixed"], online_restart.fixed_values(config.settings)
    if changed := sorted(name for name in old.keys() & new.keys() if old[name] != new[name]):
        raise UserError(f"an online restart cannot change {', '.join(changed)}; undo the change, or {_REMEDY}")
    if has_old_state(config):
        raise UserError(f"the saved state has to move to {config.settings.work_dir}, the default work_dir; {_REMEDY}")
    prepare_work_dir(config)
    if worker_limit(config.settings) > proposal["free_indexes"]:
        raise UserError(f"the old and the new workers together would be more than {MAX_WORKERS}; {_REMEDY}")
    importlib.import_module("greenpool.runtime.supervisor.start")
    import_children()
    importlib.import_module("greenpool.cli.main").build_parser()
    records = (pair for process in proposal["records"] for pair in process.items())
    if differing := sorted({name for name, fields in records if plain.FIELDS.get(name) != fields}):
        raise UserError(f"the installed version has other fields in the records {', '.join(differing)}; {_REMEDY}")
    return config


def main() -> int:
    proposal = json.load(sys.stdin)
    try:
        config = examine(proposal)
    except UserError as error:
        print(error)
        return 1
    with open(proposal["output"], "wb") as output:
        pickle.dump(config, output)
    return 0


if __name__ == "__main__":
    sys.exit(main())

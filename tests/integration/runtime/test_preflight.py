"""The trial run of an online restart, called as the last release calls it."""

import json
import subprocess
import sys

from greenpool.ipc.plain import FORMAT


def test_the_last_release_is_refused_with_the_cause_and_nothing_is_touched(tmp_path):
    conf, shared, output = tmp_path / "pgpool.conf", tmp_path / "shared", tmp_path / "output"
    conf.write_text(f"backend_hostname0 = '127.0.0.1'\nwork_dir = '{tmp_path}/work'\n")
    shared.write_bytes(memory := bytes(range(256)))
    with shared.open("r+b") as shared_file, output.open("wb") as output_file:
        proposal = {
            "format": 1,
            "paths": {"config": str(conf), **{name: str(tmp_path / name) for name in ("hba", "pcp", "key")}},
            "fixed": {"port": "888df25ae35772424a560c7152a1de794440e0ea5cfee62828333a456a506e05"},
            "vacancies": 62,
            "shared": shared_file.fileno(),
            "output": output_file.fileno(),
        }
        trial = subprocess.run(
            [sys.executable, "-P", "-m", "greenpool.runtime.preflight"],
            input=json.dumps(proposal),
            capture_output=True,
            text=True,
            pass_fds=(shared_file.fileno(), output_file.fileno()),
        )
    assert (trial.returncode, trial.stderr) == (1, "")
    assert trial.stdout == (  # which the last release shows to the operator
        f"the running version exchanges data in format 1, and the installed one in format {FORMAT}; "
        "stop greenpool and start it again\n"
    )
    assert (shared.read_bytes(), output.read_bytes()) == (memory, b"")
    assert set(tmp_path.iterdir()) == {conf, shared, output}

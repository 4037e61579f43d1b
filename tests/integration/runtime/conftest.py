import shutil
from pathlib import Path

import pytest

import greenpool
from greenpool.lab.servers.instance import Instance


class Installation:
    """A copy of the package for an instance to run from, which a test may upgrade or break."""

    def __init__(self, root):
        self.root = root
        shutil.copytree(Path(greenpool.__file__).parent, root / "greenpool")
        self.environment = {"PYTHONPATH": str(root), "PYTHONSAFEPATH": "1"}

    def append(self, name, code):
        path = self.root / name
        path.parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            file.write(f"\n{code}\n")

    def move(self, module, new):
        """Rename a module that no compiled module imports."""
        (self.root / f"{module.replace('.', '/')}.py").rename(self.root / f"{new.replace('.', '/')}.py")
        for path in self.root.rglob("*.py"):
            path.write_text(path.read_text().replace(f"from {module} import", f"from {new} import"))


@pytest.fixture
def installation(tmp_path):
    return Installation(tmp_path / "site")


@pytest.fixture
def instance_class():
    """These tests are about how greenpool starts and ends, so each runs the program from its beginning."""
    return Instance

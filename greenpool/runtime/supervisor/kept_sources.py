"""The text of the modules that a process of this instance may import later.

A package upgrade replaces our files while we run. A process that then imported one of them, after a reload or as the
successor of one that has died, would be made of two versions.
"""

import sys
import zlib
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType


class KeptSources:
    """A finder for `sys.meta_path`. It knows those of a package's modules that have yet to be imported."""

    def __init__(self, package: Path, leave_out: Sequence[str] = ()) -> None:
        self._loaders: dict[str, _Loader] = {}
        for path in package.rglob("*.py"):
            parts = path.relative_to(package.parent).with_suffix("").parts
            name = ".".join(parts).removesuffix(".__init__")
            if name in sys.modules or parts[1] in leave_out or path.with_suffix(EXTENSION_SUFFIXES[0]).exists():
                continue
            self._loaders[name] = _Loader(name, str(path))

    def find_spec(self, name: str, _path: object = None, _target: ModuleType | None = None, /) -> ModuleSpec | None:
        loader = self._loaders.get(name)
        return None if loader is None else spec_from_file_location(name, loader.path, loader=loader)


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str) -> None:
        super().__init__(name, path)
        self._packed = zlib.compress(self.get_data(path), 1)

    def get_code(self, fullname: str | None) -> CodeType | None:
        source = zlib.decompress(self._packed)
        with suppress(OSError):
            if self.get_data(self.path) == source:
                return super().get_code(self.name)  # which may find it compiled
        return compile(source, self.path, "exec", dont_inherit=True)

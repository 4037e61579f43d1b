"""A whole new copy of the primary. The old data stays where it is until the copy is complete."""

import shutil
from pathlib import Path

from greenpool.cluster.rejoin.replacement import Replacement, contents, remove
from greenpool.cluster.rejoin.source import Source, SourceFacts
from greenpool.errors import UserError


class Copy:
    def __init__(self, folder: Path, source: Source, facts: SourceFacts) -> None:
        """Changes nothing. Raises UserError if a copy could not be put in place."""
        self._source, self._facts = source, facts
        self.data = Replacement(folder)
        self._linked: dict[Path, Replacement] = {}  # the folders that lie elsewhere, by their links
        self._options: list[str] = []
        if (wal := folder / "pg_wal").is_symlink():
            self._linked[wal] = Replacement(wal.resolve())
            self._options.append(f"--waldir={self._linked[wal].new}")
        for oid, location in facts.tablespaces.items():
            link = folder / "pg_tblspc" / oid
            self._linked[link] = Replacement(self._place_of(link, Path(location)))
            ends = (str(end).replace("=", "\\=") for end in (location, self._linked[link].new))
            self._options.append(f"--tablespace-mapping={'='.join(ends)}")
        self.parts = [*self._linked.values(), self.data]

    def _place_of(self, link: Path, location: Path) -> Path:
        if not link.is_symlink():
            if contents(location):
                raise UserError(f"the primary has a tablespace in {location}, which on this host holds other files")
            return location
        theirs = Path(self._facts.data_directory, "pg_tblspc", link.name)  # it is there if the primary is on this host
        if theirs.parent.resolve() != link.parent and theirs.resolve() == link.resolve():
            raise UserError(f"the tablespace in {link.resolve()} is the primary's own")
        return link.resolve()

    def fetch(self, *options: str) -> None:
        try:
            for part in self.parts:
                part.prepare()
            self._require_room()
            arguments = ("-D", self.data.new, "--checkpoint=fast", "--progress", "--no-manifest", "--no-password")
            self._source.run("pg_basebackup", "--dbname", *arguments, *self._options, *options)
        except BaseException:
            for part in self.parts:
                remove(part.new)
            raise

    def _require_room(self) -> None:
        folder, size = self.data.folder, self._facts.size
        free = shutil.disk_usage(folder).free
        if free < size and not self._facts.tablespaces:
            raise UserError(
                f"a copy needs {size >> 20} MB beside the old data, and {folder} has {free >> 20} MB free. "
                "Make room, or empty the folder yourself"
            )

    def put_in_place(self) -> None:
        for link, part in self._linked.items():
            new = self.data.new / link.relative_to(self.data.folder)
            new.unlink()
            new.symlink_to(part.folder)
        for part in self.parts:
            part.swap()

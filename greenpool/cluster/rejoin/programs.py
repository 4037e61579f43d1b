"""Runs PostgreSQL's programs as the data folder's owner."""

import os
import pwd
import re
import shutil
import subprocess
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from greenpool.errors import UserError

_PROGRESS = re.compile(r"\s*\d+/\d+ kB")
_LINES_KEPT = 1000  # of a program that fails
_USUAL_PLACES = ("/usr/lib/postgresql/{}/bin", "/usr/pgsql-{}/bin", "/usr/local/pgsql/bin")


class ProgramFailed(UserError):
    """A program exited with an error. The text is the end of what it said."""

    def __init__(self, text: str, output: str) -> None:
        super().__init__(text)
        self.output = output


def account(uid: int) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(uid)
    except KeyError:
        raise UserError(f"the user id {uid} has no account on this host") from None


def owner_of(folder: Path) -> pwd.struct_passwd:
    """The account to work as. Raises UserError if we cannot."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    uid = nearest.stat().st_uid
    if os.getuid() != 0:
        if uid != os.getuid() and nearest == folder:
            raise UserError(f'{folder} belongs to "{account(uid).pw_name}": run rejoin as that user, or as root')
        return account(os.getuid())
    if uid == 0:
        raise UserError(f"{nearest} belongs to root: give {folder} to the account that PostgreSQL runs as")
    return account(uid)


@contextmanager
def acting_as(user: pwd.struct_passwd) -> Iterator[None]:
    """Root touches the folder with its owner's rights alone, so a link in it leads nowhere new."""
    if os.getuid() != 0:
        yield
        return
    uid, gid, groups = os.geteuid(), os.getegid(), os.getgroups()
    _become(user.pw_uid, user.pw_gid, os.getgrouplist(user.pw_name, user.pw_gid))
    try:
        yield
    finally:
        _become(uid, gid, groups)


def _become(uid: int, gid: int, groups: list[int]) -> None:
    os.seteuid(0)
    os.setgroups(groups)
    os.setegid(gid)
    os.seteuid(uid)


def find_programs(version: str, last_used: Path | None) -> Path:
    """The folder of programs for that major version; "" stands for the newest."""
    places = [last_used] if last_used else []
    for pattern in _USUAL_PLACES:
        found = Path("/").glob(pattern.format(version or "*").lstrip("/"))
        places += sorted(found, key=lambda path: [int(number) for number in re.findall(r"\d+", str(path))])[::-1]
    if on_path := shutil.which("pg_rewind"):
        places.append(Path(on_path).resolve().parent)
    for place in places:
        if (place / "postgres").exists():
            return place
    raise UserError(f"the programs of PostgreSQL {version}".strip() + " were not found: name their folder in --bindir")


class Programs:
    def __init__(
        self, folder: Path, owner: pwd.struct_passwd, progress: Callable[[str], None], lock: Sequence[int] = ()
    ) -> None:
        """Each program but the server itself holds the descriptors in `lock`, since it may outlive a run of ours."""
        self.folder, self._owner, self._progress, self._lock = folder, owner, progress, lock

    def spawn(
        self, name: str, *arguments: object, variables: Mapping[str, str], **options: Any
    ) -> subprocess.Popen[str]:
        owner, program = self._owner, self.folder / name
        environment = {**os.environ, **variables}
        if os.getuid() == 0:
            environment |= {"HOME": owner.pw_dir, "USER": owner.pw_name, "LOGNAME": owner.pw_name}
            groups = os.getgrouplist(owner.pw_name, owner.pw_gid)
            options |= {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": groups}
        try:
            with acting_as(account(os.getuid())):
                words = [str(word) for word in (program, *arguments)]
                return subprocess.Popen(
                    words, stdin=subprocess.DEVNULL, cwd="/", env=environment, text=True, errors="replace", **options
                )
        except OSError as error:
            raise UserError(f"could not run {program}: {error.strerror}") from None

    def lines(self, name: str, *arguments: object, password: str | None = None) -> Iterator[str]:
        """Its output, in English since we read it. Lines that tell its progress go to `progress` instead."""
        variables = {"LANGUAGE": "en", "LC_MESSAGES": "C"} | ({"PGPASSWORD": password} if password else {})
        said: deque[str] = deque(maxlen=_LINES_KEPT)
        with self.spawn(
            name, *arguments, variables=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, pass_fds=self._lock
        ) as child:
            try:
                for line in child.stdout or ():
                    if _PROGRESS.match(line):
                        self._progress(line.strip())
                    else:
                        said.append(line)
                        yield line
            except BaseException:
                child.terminate()
                raise
        if child.returncode:
            ending = "".join(list(said)[-4:]).strip()
            raise ProgramFailed(ending or f"{name} exited with status {child.returncode}", "".join(said))

    def run(self, name: str, *arguments: object, password: str | None = None) -> str:
        return "".join(self.lines(name, *arguments, password=password))


def open_log(log: Path) -> IO[str]:
    return open(log, "a", opener=lambda path, flags: os.open(path, flags, 0o600))


def log_since(log: Path, start: int) -> str:
    if not log.exists():
        return ""
    with log.open("rb") as file:
        file.seek(max(start, log.stat().st_size - 16384))
        return file.read().decode(errors="replace")


def log_ending(text: str) -> str:
    lines = text.splitlines()[-5:]
    return ". Its log ends:\n" + "\n".join(lines) if lines else "; see its log"


def run_command(command: str, title: str, log: Path | None = None) -> None:
    """An operator's own, as whoever ran us: it may well be systemctl. Its output goes to `log`, or else to stderr."""
    with open_log(log) if log else nullcontext() as file, acting_as(account(os.getuid())):
        start, output = (file.tell(), file.fileno()) if file else (0, 2)
        status = subprocess.run(
            command, shell=True, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=bool(log)
        ).returncode
    if status:
        raise UserError(f"{title} exited with status {status}{log_ending(log_since(log, start)) if log else ''}")

"""`greenpool check` reviews a configuration without starting; `greenpool parameters` prints the reference."""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from greenpool.cli.main import Commands, add_file_options, paths
from greenpool.config import Config, ConfigError, Settings
from greenpool.config.certificates import read_certificates
from greenpool.config.consistency import log_file_problem
from greenpool.config.fencing import pair_warnings
from greenpool.config.loader import MAX_ERRORS_SHOWN, LoadResult, survey
from greenpool.config.pgbouncer.keys import in_ini_terms
from greenpool.config.reference import markdown
from greenpool.config.review import LineReview, Verdict, advice, review_lines
from greenpool.config.work_dir import is_emptied_at_boot, nearest_existing
from greenpool.errors import UserError

_MAX_SOCKET_PATH = 107  # bytes, on Linux


def register(commands: Commands) -> None:
    about = "say what each line of a configuration does, and what is wrong with it, without starting"
    parser = commands.add_parser("check", help=about, description=f"{about.capitalize()}. Exits with 1 on an error.")
    parser.add_argument("path", nargs="?", type=Path, help="a pgpool.conf, a pgbouncer.ini, or its folder")
    parser.add_argument("-q", "--quiet", action="store_true", help="print only warnings and errors")
    add_file_options(parser)
    parser.set_defaults(run=check)
    commands.add_parser("parameters", help="print the reference of all parameters").set_defaults(run=print_reference)


def print_reference(_args: argparse.Namespace) -> None:
    sys.stdout.buffer.write(markdown().encode())


def check(args: argparse.Namespace) -> None:
    files = replace(paths(args), config=args.path) if args.path else paths(args)
    if files.config.is_dir():
        only_ini = (files.config / "pgbouncer.ini").exists() and not (files.config / "pgpool.conf").exists()
        files = replace(files, config=files.config / ("pgbouncer.ini" if only_ini else "pgpool.conf"))
    found = survey(files)
    errors = found.errors or [*_tls_errors(found), *_local_errors(found.config.settings)]
    local = [*_pcp_warnings(found.config.paths.pcp), *_local_warnings(found.config)]
    local += pair_warnings(found.config.settings)
    errors, local = ([in_ini_terms(line, found.config.settings) for line in lines] for lines in (errors, local))
    for line in (*found.config.warnings, *local) if args.quiet else _report(found, local):
        print(line.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))
    if errors:
        sys.stdout.flush()
        ending = f"greenpool would not start: {len(errors)} error{'s' * (len(errors) > 1)}."
        raise UserError("\n".join([*errors[:MAX_ERRORS_SHOWN], ending]))
    if not args.quiet:
        print("The configuration has no errors.")


def _report(found: LoadResult, local_warnings: list[str]) -> Iterator[str]:
    reviews = review_lines(found.reading)
    file = None
    for review in reviews:
        if review.place.file != file:
            file = review.place.file
            yield str(file)
        yield from _lines_of(review)
    yield from _list("Warnings", [*found.other_warnings, *local_warnings])
    yield from _list("What would help", list(advice(found.reading)))
    counts = Counter(review.verdict for review in reviews)
    yield "\nLines: " + (", ".join(f"{counts[v]} {v.value}" for v in Verdict if counts[v]) or "none") + "."


def _lines_of(review: LineReview) -> Iterator[str]:
    texts = [text for text in (review.subject, *review.remarks) if text]
    yield f"{review.place.line or '':>5}  {review.verdict.value:<9}  {texts[0]}"
    yield from (f"{'':20}{text}" for text in texts[1:])


def _list(title: str, items: list[str]) -> Iterator[str]:
    if items:
        yield f"\n{title}:"
        yield from (f"  - {item}" for item in items)


def _tls_errors(found: LoadResult) -> Iterator[str]:
    from greenpool.runtime.supervisor.fork import validate_tls

    try:
        validate_tls(replace(found.config, certificates=read_certificates(found.config.settings)))
    except UserError as error:
        yield str(error)


def _pcp_warnings(path: Path) -> tuple[str, ...]:
    """The server reads this file only when someone logs in, which is a bad time to learn that it is wrong."""
    from greenpool.admin.pcp.logins import read_logins

    try:
        return read_logins(path).problems if os.path.lexists(path) else ()
    except ConfigError as error:
        return (str(error),)


def _socket_folders(settings: Settings) -> list[tuple[str, Path, str]]:
    """Each with its parameter, and the name of the socket in it."""
    folders = [
        *(
            ("unix_socket_directories", Path(it), f".s.PGSQL.{settings.port}")
            for it in settings.unix_socket_directories
            if not it.startswith("@")
        ),
        *(("pcp_socket_dir", Path(it), f".s.PGSQL.{settings.pcp_port}") for it in settings.pcp_socket_dir),
    ]
    if settings.use_watchdog and settings.wd_arbiter == "builtin":
        folders.append(("wd_ipc_socket_dir", settings.wd_ipc_socket_dir, ".s.PGPOOLWD_CMD.9000"))
    return folders


def _needed_folders(settings: Settings) -> list[tuple[str, Path]]:
    pid_folder = settings.pid_file_name.parent
    existing = pid_folder if os.path.lexists(pid_folder) else pid_folder.parent  # start-up makes one level
    return [("pid_file_name", existing), *((name, folder) for name, folder, _ in _socket_folders(settings))]


def _local_errors(settings: Settings) -> Iterator[str]:
    """What would stop a start on this host, whoever ran it."""
    from greenpool.runtime.supervisor.account import find_account
    from greenpool.runtime.supervisor.listeners import group_id

    for name, folder in _needed_folders(settings):
        if not os.path.isdir(folder) and os.access(nearest_existing(folder), os.R_OK):
            yield f"{name}: the folder {folder} does not exist. Make it, or name another."
    for name, folder, socket in _socket_folders(settings):
        if len(os.fsencode(folder / socket)) > _MAX_SOCKET_PATH:
            yield f"{name}: the path {folder / socket} is too long for a socket, which allows {_MAX_SOCKET_PATH} bytes"
    try:
        group_id(settings.unix_socket_group)
        if settings.run_as_user:
            find_account(settings.run_as_user)
    except UserError as error:
        yield str(error)


def _local_warnings(config: Config) -> Iterator[str]:
    """Not errors, since the server may run as another user, and starts without its work_dir."""
    settings = config.settings
    if problem := log_file_problem(settings):
        yield problem
    if settings.use_watchdog and is_emptied_at_boot(settings.work_dir):
        yield f"work_dir: a reboot may empty {settings.work_dir}, and erase this member's vote and view"
    work_dir = nearest_existing(settings.work_dir) if config.default_work_dir else settings.work_dir
    if not os.path.isdir(work_dir):
        yield f"work_dir: the folder {work_dir} does not exist, and start-up needs it"
    for name, folder in (*_needed_folders(settings), ("work_dir", work_dir)):
        if os.path.isdir(folder) and not os.access(folder, os.W_OK | os.X_OK):
            yield f"{name}: this user cannot write to {folder}, and start-up needs to"

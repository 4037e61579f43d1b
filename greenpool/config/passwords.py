"""pool_passwd or userlist.txt, and the forms that a stored password takes there and in pgpool.conf."""

import base64
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from greenpool.config import aes
from greenpool.config.errors import ConfigError
from greenpool.config.textfile import read_lines
from greenpool.config.userlist import userlist_lines
from greenpool.errors import UserError

_MD5 = re.compile(r"md5[0-9a-f]{32}", re.IGNORECASE | re.ASCII)
_BASE64 = r"[A-Za-z0-9+/]+=*"
_VERIFIER = re.compile(rf"SCRAM-SHA-256\$([0-9]{{1,9}}):({_BASE64})\$({_BASE64}):({_BASE64})")
# These forms cannot contain a blank, so blanks and a comment around them are no part of the secret.
_HASHED = re.compile(rf"\s*((?i:{_MD5.pattern})|AES{_BASE64}|{_VERIFIER.pattern})\s*(?:\s#.*|:.*)?", re.ASCII)
_FIELD = re.compile(r"(?:\\.?|[^\\:])*")
_MAX_WARNINGS = 20
# Drawn once, before the fork, so that every worker shows the same salt for a user across reloads.
_SALT_KEY = os.urandom(32)

Stamp = tuple[int, int, int] | None


@dataclass(frozen=True, slots=True, repr=False)
class Verifier:
    """What PostgreSQL stores for SCRAM. It checks a login but cannot make one."""

    iterations: int
    salt: bytes
    stored_key: bytes
    server_key: bytes


@dataclass(frozen=True, slots=True, repr=False)
class Secret:
    """One of a password, its md5 hash and its SCRAM verifier; or the reason why there is none."""

    password: bytes | None = None
    md5: bytes | None = None  # 32 hex digits
    verifier: Verifier | None = None
    problem: str = ""


@dataclass(frozen=True, slots=True, repr=False)
class Passwords:
    path: Path | None = None
    key_path: Path | None = None
    entries: Mapping[str, Secret] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    stamp: Stamp = None  # of the file as it was read
    key: bytes | None = None
    key_problem: str = "no AES key file is set"
    salt_key: bytes = _SALT_KEY
    userlist: bool = False  # the file has PgBouncer's form

    def decode(self, stored: str) -> Secret:
        """A pool_passwd secret, or the value of a *_password parameter."""
        if stored.startswith("AES"):
            return self._decrypt(stored[3:])
        if stored.startswith("TEXT"):
            return _clear(stored[4:].encode("utf-8", "surrogateescape"))
        return read_server_secret(stored)

    def _decrypt(self, text: str) -> Secret:
        if self.key is None:
            return Secret(problem=f"the password is AES-encrypted, but {self.key_problem}")
        try:
            return _clear(aes.decrypt(text, self.key))
        except ValueError:
            odd = self.key != self.key.strip() or self.key.startswith(b"\xef\xbb\xbf")
            remark = " (a blank, carriage return or byte order mark there is part of the key)" if odd else ""
            return Secret(problem=f"the AES password cannot be decrypted with the key in {self.key_path}{remark}")


def read_server_secret(stored: str) -> Secret:
    """The forms that PostgreSQL knows: an md5 hash, a SCRAM verifier, or else a clear password."""
    if _MD5.fullmatch(stored):
        return Secret(md5=stored[3:].lower().encode())
    if not stored.startswith("SCRAM-SHA-256$"):
        return _clear(stored.encode("utf-8", "surrogateescape"))
    if match := _VERIFIER.fullmatch(stored):
        try:
            salt, stored_key, server_key = map(base64.b64decode, match.groups()[1:])
        except ValueError:
            pass
        else:
            if int(match[1]) > 0 and len(stored_key) == len(server_key) == 32:
                return Secret(verifier=Verifier(int(match[1]), salt, stored_key, server_key))
    return Secret(problem="the SCRAM verifier is damaged")


def _clear(password: bytes) -> Secret:
    if not password or b"\0" in password:
        return Secret(problem="the stored password is empty or damaged")
    return Secret(password=password)


def file_stamp(path: Path) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


def read_passwords(path: Path | None, key_path: Path | None, *, userlist: bool = False) -> Passwords:
    """A missing file is an empty one. A bad line is left out with a warning: it then lets nobody in."""
    key, key_problem, warnings = _read_key(key_path)
    decoder = Passwords(key_path=key_path, key=key, key_problem=key_problem)
    entries: dict[str, Secret] = {}
    stamp = None
    if path is not None:
        stamp = file_stamp(path)  # before reading, so that a change meanwhile is noticed next time
        entries, remarks = _read_userlist(_lines(path)) if userlist else _read_entries(_lines(path), decoder)
        if userlist and stamp is None:
            warnings.append(f"auth_file: {path} does not exist, so it names no user")
        warnings += [f"{path}:{_numbers(lines)}: {text}" for text, lines in list(remarks.items())[:_MAX_WARNINGS]]
    return Passwords(path, key_path, entries, tuple(warnings), stamp, key, key_problem, userlist=userlist)


def _numbers(lines: list[int]) -> str:
    return f"{lines[0]} (and {len(lines) - 1} more)" if lines[1:] else str(lines[0])


def _lines(path: Path) -> list[str]:
    try:
        return read_lines(path)
    except ConfigError as error:
        if isinstance(error.__cause__, FileNotFoundError):
            return []
        raise


def _read_key(path: Path | None) -> tuple[bytes | None, str, list[str]]:
    if path is None:
        return None, "no AES key file is set", []
    try:
        key = aes.read_key(path)
    except UserError as error:
        return None, f"{error}; name the file with -k or PGPOOLKEYFILE", []
    exposed = path.stat().st_mode & 0o077
    return key, "", [f"the AES key file {path} is open to other users; chmod 600 it"] if exposed else []


def _read_entries(lines: list[str], decoder: Passwords) -> tuple[dict[str, Secret], dict[str, list[int]]]:
    entries: dict[str, Secret] = {}
    remarks = defaultdict(list)
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        user, rest = split_field(line)
        if not user or rest is None:
            remark = "the line is not user:password, and is ignored"
        elif user in entries:
            remark = "the user has an earlier line, which is the one that counts"
        else:
            stored, remark = _stored_secret(rest)
            entries[user] = decoder.decode(stored)
            if user != user.strip() or user[0] in "\"'":
                remark = "the blanks or quotes around the user name are part of it"
            if not is_utf8(user + stored):
                remark = "the line is not UTF-8, so it fits only clients that send those bytes"
            remark = entries[user].problem or remark
        if remark:
            remarks[remark].append(number)
    return entries, remarks


def _read_userlist(lines: list[str]) -> tuple[dict[str, Secret], dict[str, list[int]]]:
    """As in PgBouncer, a user's last line counts, and an empty secret names a user who needs none."""
    entries: dict[str, Secret] = {}
    remarks = defaultdict(list)
    for number, pair in userlist_lines(lines):
        if pair is None:
            remarks['the line is not "user" "password" in plain double quotes, and is ignored'].append(number)
            continue
        user, stored = pair
        secret = entries[user] = read_server_secret(stored)
        if not is_utf8(user + stored):
            remarks["the line is not UTF-8, so it fits only clients that send those bytes"].append(number)
        elif stored and secret.problem:
            remarks[secret.problem].append(number)
    return entries, remarks


def is_utf8(text: str) -> bool:
    """Whether text from a file was. One that an editor saved as Latin-1 looks right, and matches no UTF-8 client."""
    return not re.search("[\udc80-\udcff]", text)


def _stored_secret(rest: str) -> tuple[str, str]:
    """The secret, and a remark if it is probably not what its writer meant."""
    if hashed := _HASHED.fullmatch(rest):
        return hashed[1], ""
    stored, more = split_field(rest)
    if more is not None and ":" not in more:  # two more fields would be Pgpool's unused backend user and password
        return stored, r"the password ends at its colon; write \: for a colon inside it"
    if stored != stored.strip() or re.search(r"\s#", stored):
        return stored, "the blanks or comment around the password are part of it"
    return stored, ""


def split_field(text: str) -> tuple[str, str | None]:
    """The text up to the first colon that is not escaped, and what follows that colon."""
    match = _FIELD.match(text)
    end = match.end() if match else 0
    return re.sub(r"\\(.)", r"\1", text[:end]), text[end + 1 :] if end < len(text) else None

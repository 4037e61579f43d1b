"""Whether a name that the system or a certificate vouches for may log in as the user that the client asks for."""

import os
import pwd
import socket
import struct
from collections.abc import Sequence

from greenpool.auth.challenge import Denied
from greenpool.auth.patterns import search
from greenpool.auth.rules import Applicant, user_matches
from greenpool.auth.threads import Lane
from greenpool.config.ident import CAPTURE, MapLine
from greenpool.net.stream import Stream

_lookups = Lane(4)  # accounts may come from a directory on the network


def peer_uid(stream: Stream) -> int | None:
    """Of the process that connected, if it did so by a Unix socket."""
    if stream.sock.family != socket.AF_UNIX:
        return None
    uid: int = struct.unpack("iII", stream.sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1]
    return uid


def is_own_uid(stream: Stream) -> bool:
    return peer_uid(stream) == os.geteuid()


def system_user(stream: Stream) -> str:
    uid = peer_uid(stream)
    name = None if uid is None else _lookups.run(lambda: _account_name(uid))
    if name is None:
        raise Denied(f"this host has no account with the client's user id, {uid}")
    return name


def _account_name(uid: int) -> str | None:
    try:
        return pwd.getpwuid(uid).pw_name
    except (KeyError, OSError):
        return None


def is_mapped(lines: Sequence[MapLine], outside: str, applicant: Applicant) -> bool:
    return any(_allows(line, outside, applicant) for line in lines)


def _allows(line: MapLine, outside: str, applicant: Applicant) -> bool:
    if isinstance(line.outside, str):
        return line.outside == outside and user_matches(line.users, applicant)
    found = search(line.outside, outside)
    if found is None:
        return False
    if line.template:  # the result is only ever a name: a certificate for "all" or "+admins" gains nothing by it
        return found[1] is not None and line.template.replace(CAPTURE, found[1], 1) == applicant.user
    return user_matches(line.users, applicant)

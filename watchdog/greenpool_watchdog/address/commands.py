"""Reads if_up_cmd, if_down_cmd and arping_cmd. The stock forms are done natively; any other is run as it is."""

import getopt
import ipaddress
import re
from dataclasses import dataclass
from pathlib import PurePath

from greenpool.config import Settings
from greenpool.errors import UserError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
PLACEHOLDER = "$_IP_$"
_MAX_NAME = 15  # of an interface or a label


@dataclass(frozen=True, slots=True)
class Placement:
    """A stock `ip addr add` or `ip addr del`."""

    device: str
    prefix: int
    label: str = ""
    broadcast: bool = False


@dataclass(frozen=True, slots=True)
class Announcement:
    """A stock `arping`."""

    device: str  # empty: the address's own


@dataclass(frozen=True, slots=True)
class ExternalCommand:
    parameter: str
    words: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Commands:
    address: Address
    up: Placement | ExternalCommand
    down: Placement | ExternalCommand | None
    announce: Announcement | ExternalCommand | None


def read_commands(settings: Settings) -> Commands:
    try:
        address = ipaddress.ip_address(settings.delegate_ip)
    except ValueError:
        raise UserError(f'delegate_ip is "{settings.delegate_ip}", which is not an IPv4 or IPv6 address') from None
    up, down, arping = (
        text.replace(PLACEHOLDER, str(address)).split()
        for text in (settings.if_up_cmd, settings.if_down_cmd, settings.arping_cmd)
    )
    raise_it = _placement(up, address, ("add", "replace")) or _program("if_up_cmd", up, settings.if_cmd_path)
    if raise_it is None:
        raise UserError("delegate_ip is set, but if_up_cmd, which names its interface, is empty")
    return Commands(
        address,
        raise_it,
        _placement(down, address, ("del", "delete")) or _program("if_down_cmd", down, settings.if_cmd_path),
        _announcement(arping, address) or _program("arping_cmd", arping, settings.arping_path),
    )


def _program(parameter: str, words: list[str], folder: str) -> ExternalCommand | None:
    return ExternalCommand(parameter, (str(PurePath(folder, words[0])), *words[1:])) if words else None


def _arguments_of(program: str, words: list[str]) -> list[str] | None:
    if words and PurePath(words[0]).name == "sudo":
        words = words[2:] if words[1:2] == ["-n"] else words[1:]
    return words[1:] if words and PurePath(words[0]).name == program else None


def _placement(words: list[str], address: Address, verbs: tuple[str, ...]) -> Placement | None:
    arguments = [word for word in _arguments_of("ip", words) or () if word not in (f"-{address.version}", "nodad")]
    if len(arguments) < 5 or not "address".startswith(arguments[0]) or arguments[1] not in verbs:
        return None
    target = re.fullmatch(r"([^/]+)(?:/([0-9]{1,3}))?", arguments[2])
    options = dict(zip(arguments[3::2], arguments[4::2], strict=False))
    broadcast = options.pop("brd", None) or options.pop("broadcast", None)
    device, label = options.pop("dev", None), options.pop("label", "")
    if not target or not _is(target[1], address) or not device or options or len(arguments) % 2 == 0:
        return None
    if broadcast not in (None, "+"):
        return None
    prefix = int(target[2] or address.max_prefixlen)
    if prefix > address.max_prefixlen:
        raise UserError(f"the prefix /{prefix} in if_up_cmd or if_down_cmd is too long for {address}")
    if len(label) > _MAX_NAME:
        raise UserError(f'the label "{label}" in if_up_cmd or if_down_cmd is longer than {_MAX_NAME} characters')
    return Placement(device, prefix, label, broadcast == "+")


def _announcement(words: list[str], address: Address) -> Announcement | None:
    try:
        pairs, targets = getopt.gnu_getopt(_arguments_of("arping", words) or [], "UAqbw:c:I:")
    except getopt.GetoptError:
        return None
    options = dict(pairs)
    if len(targets) != 1 or not _is(targets[0], address) or not options.keys() & {"-U", "-A"}:
        return None
    return Announcement(options.get("-I", ""))


def _is(text: str, address: Address) -> bool:
    try:
        return ipaddress.ip_address(text) == address
    except ValueError:
        return False

"""Hosts made of network namespaces, on a switch that can drop their frames.

A lab is a folder and some namespaces, all named after it, and it keeps nothing in memory. So any process can find it
again, and can remove whatever a crash has left of it. No interface of the lab is in the machine's own namespace.
"""

import ctypes
import fcntl
import os
import pwd
import re
import secrets
import shutil
import signal
import socket
import stat
import subprocess
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Self

from greenpool.errors import UserError
from greenpool.lab.servers import host as machine
from greenpool.lab.servers.postgres import CommandFailed, clean_environment, run

NETWORK, NETWORK6 = "192.0.2.", "2001:db8::"  # both are reserved for documentation
DEVICE = "eth0"

_NAMESPACES = Path("/run/netns")
_CLONE_NEWNET = 0x40000000
# It waits for the end of its input, and then a moment for any command that its starter had just begun.
_JANITOR = """import sys, time
sys.stdin.read()
time.sleep(0.5)
from greenpool.lab.network import Lab
Lab(sys.argv[1]).destroy()"""
# `ip netns exec` gives each command mounts of its own, so the machine's boot id stays as it is.
_WITH_BOOT_ID = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"'
_libc = ctypes.CDLL(None, use_errno=True)


def _tool(name: str) -> str:
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin"):
        return found
    raise UserError(f"the lab needs the program {name}: install the packages iproute2 and nftables")


@cache
def unavailable() -> str:
    """Why no lab can be built on this machine; empty if one can."""
    if os.geteuid() != 0:
        return "the lab needs root, to make network namespaces"
    try:
        trial = f"{_tool('ip')} link add name b type bridge && {_tool('nft')} add table bridge t"
        run(["unshare", "--net", "--mount", "sh", "-c", trial])
    except CommandFailed as error:
        return f"the lab needs network namespaces, bridges and nftables: {str(error).splitlines()[-1]}"
    except (UserError, OSError) as error:
        return str(error)
    return ""


class Site:
    """One host of a lab."""

    def __init__(self, lab: "Lab", name: str, number: int) -> None:
        self.name = name
        self.address, self.address6 = f"{NETWORK}{number}", f"{NETWORK6}{number}"
        self.mac = f"02:00:00:00:00:{number:02x}"
        self.namespace = f"{lab.directory.name}.{name}"
        self.directory = lab.directory / name
        self._off_file, self._boot_file = self.directory / "powered-off", self.directory / "boot_id"

    def __repr__(self) -> str:
        return self.name

    @property
    def prefix(self) -> list[str]:
        """Words that make a command run on this host."""
        return [_tool("ip"), "netns", "exec", self.namespace]

    def run(self, *command: object) -> str:
        return run([*self.prefix, *command])

    def ip(self, words: str) -> str:
        return run([_tool("ip"), "-n", self.namespace, *words.split()])

    def spawn(
        self, label: str, command: Sequence[object], user: pwd.struct_passwd | None = None
    ) -> subprocess.Popen[bytes]:
        """Start a program that lives as long as the lab. Its output goes to LABEL.log in the host's folder."""
        booted = ["sh", "-c", _WITH_BOOT_ID, str(self._boot_file)] if self.boot_id else []
        with (self.directory / f"{label}.log").open("ab") as log:
            return subprocess.Popen(
                [*self.prefix, *booted, *machine.launcher(user), *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=clean_environment(),
                start_new_session=True,
            )

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets that this thread makes meanwhile belong to the host, and stay there."""
        with open("/proc/thread-self/ns/net", "rb") as home, open(_NAMESPACES / self.namespace, "rb") as there:
            _enter(there.fileno())
            try:
                yield
            finally:
                _enter(home.fileno())

    def new_socket(self, address: str, kind: int = socket.SOCK_STREAM) -> socket.socket:
        """One of this host's, of the address's family."""
        with self.entered():
            return socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)

    def holds(self, address: str) -> bool:
        """By the kernel's word, and quick enough to ask hundreds of times a second."""
        with self.new_socket(address, socket.SOCK_DGRAM) as probe, suppress(OSError):
            probe.bind((address, 0))
            return True
        return False

    def processes(self) -> list[int]:
        return _processes_in(self.namespace)

    def freeze(self) -> None:
        """Stop every process. The kernel goes on: it answers ARP, and completes handshakes."""
        _freeze(self.namespace)

    def thaw(self) -> None:
        machine.send_signal(self.processes(), signal.SIGCONT)

    def is_frozen(self) -> bool:
        states = {state for pid in self.processes() for state in machine.process_status(pid)[:1]}
        return states - {"Z", "X"} == {"T"}

    def kill(self) -> None:
        _kill(self.namespace)

    def connect(self) -> None:
        self.ip(f"address replace {self.address}/24 dev {DEVICE}")
        with suppress(CommandFailed):  # the kernel may have no IPv6
            self.ip(f"address replace {self.address6}/64 dev {DEVICE} nodad")
        self.ip(f"link set dev {DEVICE} up")

    # Power

    @property
    def is_on(self) -> bool:
        return not self._off_file.exists()

    @property
    def boot_id(self) -> str:
        """Empty until it has been powered off and on."""
        return self._boot_file.read_text() if self._boot_file.exists() else ""

    def power_off(self) -> None:
        """Its processes, addresses and connections end, and no other host is told. Its files stay as they are."""
        self._off_file.touch()
        self.freeze()
        self.ip(f"link set dev {DEVICE} down")
        self.kill()
        self.ip(f"address flush dev {DEVICE}")
        with suppress(CommandFailed):  # or the kernel would deliver their last bytes after the boot
            self.run(_tool("ss"), "--kill", "--tcp", "--all")

    def power_on(self) -> None:
        """With a new boot id, and with nothing running yet."""
        self._boot_file.write_text(f"{uuid.uuid4()}\n")
        self._boot_file.chmod(0o644)
        self.connect()
        self._off_file.unlink(missing_ok=True)


def _enter(namespace: int) -> None:
    if _libc.setns(namespace, _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _processes_in(namespace: str) -> list[int]:
    """Without this process, whose main thread may be visiting."""
    wanted, found = os.stat(_NAMESPACES / namespace), []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if pid != os.getpid() and os.path.samestat(os.stat(f"/proc/{pid}/ns/net"), wanted):
                found.append(pid)
    return found


def _freeze(namespace: str) -> list[int]:
    stopped: set[int] = set()
    while running := set(_processes_in(namespace)) - stopped:  # again, since one may have forked
        machine.send_signal(sorted(running), signal.SIGSTOP)
        stopped |= running
    return sorted(stopped)


def _kill(namespace: str) -> None:
    while pids := _freeze(namespace):
        machine.send_signal(pids, signal.SIGKILL)
        machine.wait_until(lambda: not any(map(machine.is_alive, pids)), f"the processes of {namespace} to end")


class Lab:
    def __init__(self, name: str) -> None:
        if not re.fullmatch(r"[a-z0-9-]{1,20}", name):
            raise UserError(f'"{name}" cannot name a lab: use up to 20 small letters, digits and hyphens')
        self.name = name
        self.directory = Path(f"/tmp/greenpool-{name}")  # short enough to hold Unix sockets
        self._switch = Site(self, "switch", 0)

    @classmethod
    @contextmanager
    def temporary(cls) -> Iterator[Self]:
        """A lab that is removed when the block ends, or when this process does, even by SIGKILL."""
        lab = cls(f"lab-{secrets.token_hex(3)}")
        with lab.under_construction():
            yield lab
            lab.destroy()

    @contextmanager
    def under_construction(self) -> Iterator[None]:
        """Makes the lab, over any remains of an earlier one. It stays only if the block runs to its end."""
        with self._sole_builder():
            self.destroy()
            command = [sys.executable, "-P", "-c", _JANITOR, self.name]
            with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as janitor:
                try:
                    self._create()
                    yield
                except BaseException:
                    self.destroy()
                    raise
                finally:
                    janitor.kill()

    @contextmanager
    def _sole_builder(self) -> Iterator[None]:
        with socket.socket(socket.AF_UNIX) as claim:
            try:
                claim.bind(f"\0{self.directory}")
            except OSError:
                raise UserError(f'the lab "{self.name}" is being built by another command') from None
            yield

    def _namespaces(self) -> list[str]:
        return sorted(path.name for path in _NAMESPACES.glob(f"{self.directory.name}.*"))

    def _has_directory(self) -> bool:
        """Anyone can make a folder in /tmp, and root must neither trust nor empty another's."""
        try:
            found = self.directory.lstat()
        except FileNotFoundError:
            return False
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != 0:
            raise UserError(f"{self.directory} is not a lab's folder; remove it, or choose another --name")
        return True

    def exists(self) -> bool:
        """Whether any trace of it does."""
        return self._has_directory() or bool(self._namespaces())

    def is_wired(self) -> bool:
        return self._has_directory() and self._switch.namespace in self._namespaces()

    def _create(self) -> None:
        if problem := unavailable():
            raise UserError(problem)
        self.directory.mkdir(0o700)
        if servers := machine.unprivileged_user():  # and nobody else, since their sockets trust every client
            os.chown(self.directory, 0, servers.pw_gid)
            self.directory.chmod(0o750)
        run([_tool("ip"), "netns", "add", self._switch.namespace])
        # Without snooping, or the first neighbour advertisements would be lost while the switch learns the groups.
        self._switch.ip("link add name bridge0 up type bridge mcast_snooping 0")
        self._filter("add table bridge lab; add chain bridge lab faults { type filter hook forward priority 0; }")

    def site(self, name: str, number: int) -> Site:
        """The host at that number of the network. It is added if it does not exist."""
        site = Site(self, name, number)
        if site.namespace not in self._namespaces():
            site.directory.mkdir()
            site.directory.chmod(0o755)
            run([_tool("ip"), "netns", "add", site.namespace])
            port = f"name to-{name} netns {self._switch.namespace}"
            site.ip(f"link add name {DEVICE} address {site.mac} type veth peer {port}")
            self._switch.ip(f"link set dev to-{name} master bridge0 up")
            site.connect()
            site.ip("link set dev lo up")
        return site

    @contextmanager
    def power_lock(self) -> Iterator[None]:
        """Held while a host is switched off or on, which a drill and the power switch may both want to do."""
        with (self.directory / "power.lock").open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def destroy(self) -> None:
        for namespace in self._namespaces():  # all at first, since a power switch starts processes on other hosts
            _freeze(namespace)
        for namespace in self._namespaces():
            _kill(namespace)
            run([_tool("ip"), "netns", "delete", namespace])
        if self._has_directory():
            for pid_file in self.directory.glob("**/postmaster.pid"):
                free_segment(pid_file)
            shutil.rmtree(self.directory)

    # Faults. They add up, until heal().

    def _filter(self, commands: str) -> None:
        self._switch.run(_tool("nft"), commands)

    def _drop(self, *matches: str) -> None:
        self._filter("; ".join(f"add rule bridge lab faults {match} drop" for match in matches))

    def cut_one_way(self, sender: Site, recipient: Site) -> None:
        """ARP still passes, or the other direction would soon fail too."""
        self._drop(f'iifname "to-{sender.name}" oifname "to-{recipient.name}" ether type != arp')

    def cut(self, one: Site, other: Site) -> None:
        self._drop(*(f'iifname "to-{a.name}" oifname "to-{b.name}"' for a, b in ((one, other), (other, one))))

    def isolate(self, site: Site) -> None:
        self._drop(f'iifname "to-{site.name}"', f'oifname "to-{site.name}"')

    def lose(self, site: Site, percent: int) -> None:
        """Of the frames to and from it."""
        self._drop(*(f'{side} "to-{site.name}" numgen random mod 100 < {percent}' for side in ("iifname", "oifname")))

    def drop_port(self, sender: Site, recipient: Site, port: int) -> None:
        """One service is cut off, for one host."""
        self._drop(
            f'iifname "to-{sender.name}" oifname "to-{recipient.name}" meta l4proto {{ tcp, udp }} th dport {port}'
        )

    def heal(self) -> None:
        self._filter("flush chain bridge lab faults")


def holders(sites: Sequence[Site], address: str) -> list[Site]:
    """Those that have the address at one moment. A handover between two looks must not pass for two holders."""
    found = [site for site in sites if site.holds(address)]
    return found if len(found) < 2 else [site for site in found if site.holds(address)]


def free_segment(pid_file: Path) -> None:
    """A killed PostgreSQL leaves its System V memory behind, and the kernel would keep it for ever."""
    with suppress(OSError, IndexError, CommandFailed):
        key, segment = pid_file.read_text().splitlines()[6].split()
        if [key, segment] in (line.split()[:2] for line in Path("/proc/sysvipc/shm").read_text().splitlines()):
            run(["ipcrm", "-m", segment])

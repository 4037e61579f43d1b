"""A power switch on the lab's network, which members reach through fence_agent.py.

A request is a line "ACTION PLUG", where ACTION is off, on or status and PLUG names a host. The answer is the plug's
state afterwards, or else the reason for a refusal.
"""

import json
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from greenpool.errors import UserError
from greenpool.lab.network import Site

PORT = 623
_JOURNAL = "fences.jsonl"


@dataclass(frozen=True, slots=True)
class Fence:
    """One request to power a host off. Its times are time.monotonic(), which all the lab's hosts share."""

    by: str
    host: str
    began: float
    ended: float
    obeyed: bool


def read_journal(folder: Path) -> list[Fence]:
    file = folder / _JOURNAL
    return [Fence(**json.loads(line)) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


class PowerSwitch:
    """It serves one request at a time, and none from a host that has been turned off or frozen since it asked."""

    def __init__(
        self, site: Site, hosts: Sequence[Site], turn_off: Callable[[Site], None], turn_on: Callable[[Site], None]
    ) -> None:
        self._site, self._hosts, self._turn_off, self._turn_on = site, hosts, turn_off, turn_on

    def serve(self) -> None:
        with socket.create_server((self._site.address, PORT)) as listener:
            while True:
                client, (address, _) = listener.accept()
                client.settimeout(1)
                with suppress(OSError), client, client.makefile(errors="replace") as reader:
                    client.sendall(f"{self.answer(address, reader.readline(100))}\n".encode())

    def answer(self, address: str, request: str) -> str:
        action, _, plug = request.strip().partition(" ")
        sender = next((site for site in self._hosts if site.address == address), None)
        host = next((site for site in self._hosts if site.name == plug), None)
        if sender is None or host is None or action not in ("off", "on", "status"):
            return f"{address} may not ask for {request.strip()!r}"
        began, refusal = time.monotonic(), "" if sender.is_on and not sender.is_frozen() else f"{sender} does not run"
        if not refusal and action != "status":
            try:
                (self._turn_off if action == "off" else self._turn_on)(host)
            except (UserError, OSError) as error:
                refusal = " ".join(str(error).split())
        if action == "off":
            with (self._site.directory / _JOURNAL).open("a") as journal:
                fence = Fence(sender.name, host.name, began, time.monotonic(), not refusal)
                journal.write(f"{json.dumps(asdict(fence))}\n")
        return refusal or ("on" if host.is_on else "off")

"""Hold one conversation with PostgreSQL and with greenpool, and compare every message that comes back.

A conversation is a list of steps. Each sends raw bytes for one client and names the reply that ends it. Only what
differs between any two servers is masked: process ids, cancel keys, object ids, the database's name, and the place
in PostgreSQL's source that an error came from.
"""

import difflib
import re
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass, field

from tests.support import messages
from tests.support.client import END, TIMEOUT, Client, Message, checked, rows_of, text

FIRST_USER_OID = 16384
NAMES = {
    "1": "ParseComplete",
    "2": "BindComplete",
    "3": "CloseComplete",
    "A": "Notification",
    "C": "CommandComplete",
    "D": "DataRow",
    "E": "Error",
    "G": "CopyInResponse",
    "H": "CopyOutResponse",
    "I": "EmptyQueryResponse",
    "K": "BackendKeyData",
    "N": "Notice",
    "R": "Authentication",
    "S": "ParameterStatus",
    "T": "RowDescription",
    "V": "FunctionCallResponse",
    "Z": "ReadyForQuery",
    "c": "CopyDone",
    "d": "CopyData",
    "n": "NoData",
    "s": "PortalSuspended",
    "t": "ParameterDescription",
}


@dataclass(frozen=True)
class Step:
    """`who` sends `data`, then reads up to the count-th message whose kind is in `stops`."""

    data: bytes
    stops: str = "Z"
    count: int = 1
    who: str = "a"


def q(sql, who="a"):
    return Step(messages.query(sql), who=who)


def synced(*parts, who="a"):
    """Extended-protocol messages and a Sync, in one write."""
    return Step(b"".join(parts) + messages.SYNC, count=1 + parts.count(messages.SYNC), who=who)


def flushed(*parts, stops, who="a"):
    """Extended-protocol messages and a Flush: the replies have to come with no Sync."""
    return Step(b"".join(parts) + messages.FLUSH, stops + "E", who=who)


def leave(who="a"):
    """The client says goodbye. Its next step, if there is one, logs in anew."""
    return Step(messages.TERMINATE, END, who=who)


@dataclass
class Conversation:
    steps: list  # a string stands for q(string)
    setup: str = ""  # run in the new database first
    logins: dict = field(default_factory=dict)  # start-up parameters by client
    expect: str = ""  # must show in PostgreSQL's own replies, as proof that the steps do what they are meant to

    def __post_init__(self):
        self.steps = [q(step) if isinstance(step, str) else step for step in self.steps]

    @property
    def clients(self):
        return sorted({step.who for step in self.steps})

    def all_steps(self):
        """With one last query for each client, behind which a surplus message would show."""
        return self.steps + [q("SELECT 'the end'", who) for who in self.clients]


def render(reply):
    """One line for a message, masked."""
    if reply.kind in "EN":
        detail = {code: value for code, value in reply.fields.items() if code not in "FLR"}
        detail = dict(sorted(detail.items()))
    elif reply.kind == "T":
        detail = [(name, min(table, FIRST_USER_OID), *rest) for name, table, *rest in reply.columns]
    elif reply.kind == "D":
        detail = reply.row
    elif reply.kind == "K":
        detail = f"{len(reply.body)} bytes"
    else:
        detail = repr(text(reply.body[4:] if reply.kind == "A" else reply.body)) if reply.body else ""
    line = f"{NAMES.get(reply.kind, reply.kind)} {detail}".rstrip()
    return re.sub(r"\b(pg_temp_|db)\d+\b", r"\1N", line)


def render_all(replies):
    """The order inside a run of ParameterStatus messages means nothing, so each run is sorted."""
    lines, run = [], []
    for reply in replies:
        if reply.kind == "S":
            run.append(render(reply))
        else:
            lines += [*sorted(run), render(reply)]
            run = []
    return lines + sorted(run)


def describe(step):
    parts, at = [], 0
    while at + 5 <= len(step.data) and len(parts) < 24:
        (size,) = struct.unpack_from("!i", step.data, at + 1)
        body = step.data[at + 5 : at + 1 + size][:160]
        parts.append(f"{chr(step.data[at])}({re.sub(r'[^ -~]+', '.', text(body)).strip('.')})")
        at += 1 + max(size, 4)
    return f"{step.who}: {' '.join(parts)}"


def log_in(target, database, **startup):
    """With TLS to an instance that offers it."""
    return Client(target, database, tls=getattr(target, "parameters", {}).get("ssl", False), **startup)


class Party:
    """The clients of one conversation, each logged in when it first speaks."""

    def __init__(self, target, database, logins):
        self.target, self.database, self.logins = target, database, logins
        self.clients = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for client in self.clients.values():
            client.close()

    def perform(self, step):
        """The step's replies, led by the greeting if the client had to log in. Silence is a reply too."""
        replies = []
        if step.who not in self.clients:
            self.clients[step.who] = log_in(self.target, self.database, **self.logins.get(step.who, {}))
            replies += self.clients[step.who].greeting
        client = self.clients[step.who]
        # A long pipeline fills the buffers both ways unless we read while we write.
        writer = threading.Thread(target=_send, args=(client, step.data), daemon=True)
        writer.start()
        remaining = step.count
        try:
            while remaining and (not replies or replies[-1].kind != END):
                replies.append(client.receive())
                remaining -= step.stops != END and replies[-1].kind in step.stops
        except TimeoutError:
            return [*replies, Message(f"nothing more for {TIMEOUT} s")]
        writer.join()
        if replies and replies[-1].kind == END:
            self.clients.pop(step.who).close()
        # A notification races with a goodbye.
        return [reply for reply in replies if reply.kind != "A" or step != leave(step.who)]


def _send(client, data):
    with suppress(OSError):  # the reader reports the closed connection
        client.send(data)


class Neighbour:
    """Another client of the same pool, with state of its own, who takes a turn whenever it can get a connection.

    It uses the names that conversations use, so any state that crosses over shows on one side or the other.
    """

    STATE = (
        "SELECT current_user, current_setting('app.tenant'), current_setting('work_mem'), "
        "current_setting('search_path'), current_setting('default_transaction_read_only'), "
        "current_setting('DateStyle'), current_setting('statement_timeout')"
    )
    EXPECTED = ("postgres", "neighbour", "7MB", '"$user", public', "off", "ISO, MDY", "0")

    def __init__(self, target, database):
        self.client = log_in(target, database, application_name="neighbour")
        self.client.query("SET app.tenant = 'neighbour'; SET work_mem = '7MB'")
        # A volatile function takes the second to the primary, wherever plain reads go.
        statements = messages.parse(self.STATE, "s0") + messages.parse(self.STATE + " WHERE random() < 2", "s1")
        checked(self.client.exchange(statements, messages.SYNC))
        self._owed = 0

    def take_turn(self, patience):
        """Ask, and wait a little for the answers. They stay owed while the others hold every connection."""
        if not self._owed:
            self.client.send(messages.run("s0"), messages.SYNC, messages.run("s1"), messages.SYNC)
            self.client.begin(self.STATE + " WHERE random() < 2")  # a Query destroys the unnamed statement
            self._owed = 3
        while self._owed and self.client.has_input(patience):
            self._owed -= 1
            assert rows_of(self.client.until()) == [self.EXPECTED], "the neighbour met somebody else's state"

    def finish(self):
        self.take_turn(TIMEOUT)
        assert not self._owed, "the neighbour got no connection, though every other client has left"


def record(conversation, server, database):
    """What PostgreSQL itself replies: a list of lines for each step."""
    with Party(server, database, conversation.logins) as party:
        transcript = [render_all(party.perform(step)) for step in conversation.all_steps()]
    whole = "\n".join(line for lines in transcript for line in lines)
    assert "nothing more for" not in whole, f"the conversation hangs on PostgreSQL itself:\n{whole[-3000:]}"
    assert re.search(conversation.expect, whole, re.DOTALL), f"PostgreSQL did not reply as meant:\n{whole[-3000:]}"
    return transcript


def compare(conversation, transcript, instance, database, with_neighbour=True):
    """Replay the conversation through `instance`, and fail at the first step whose replies differ."""
    __tracebackhide__ = True
    steps = conversation.all_steps()
    neighbour = Neighbour(instance, database) if with_neighbour else None
    try:
        with Party(instance, database, conversation.logins) as party:
            for index, (step, expected) in enumerate(zip(steps, transcript, strict=True)):
                actual = render_all(party.perform(step))
                if actual != expected:
                    raise AssertionError(_report(steps, transcript, index, actual))
                if neighbour:
                    neighbour.take_turn(0.02 if expected[-1:] == ["ReadyForQuery 'I'"] else 0)
        if neighbour:
            neighbour.finish()
    finally:
        if neighbour:
            neighbour.client.close()


def _report(steps, transcript, index, actual):
    def outcome(lines):
        errors = re.findall(r"^Error .*?'C': '(\w+)'", "\n".join(lines), re.MULTILINE)
        return " ".join([*errors, *lines[-1:]]).replace("ReadyForQuery ", "")

    earlier = [f"  {at:3} {describe(steps[at])}  -> {outcome(transcript[at])}" for at in range(index)]
    diff = difflib.unified_diff(transcript[index], actual, "PostgreSQL", "greenpool", lineterm="", n=8)
    lines = [f"the replies to step {index} differ", *earlier[-60:], f"> {index:3} {describe(steps[index])}", ""]
    return "\n".join([*lines, *(line[:400] for line in list(diff)[:60])])

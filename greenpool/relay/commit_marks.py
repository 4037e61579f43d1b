"""Asks the primary for what tells, after its loss, whether a COMMIT took effect. See session/work/lost_commit.py.

The transaction's id and the WAL position are asked for after its first write, while the client reads the reply. If it
writes more, the position is asked for again in the same flight as its COMMIT. Nothing waits for the answers. Each
question is a FunctionCall, which is not parsed or planned, and leaves the client's statements and portals alone.
"""

from greenpool.pool.login_queries import LAST_REPLAYED, TRANSACTION_ID, WAL_FILE_NAME, WAL_POSITION
from greenpool.pool.server import Server
from greenpool.relay.parts.pending_reply import PendingReply
from greenpool.relay.relay import Relay
from greenpool.wire.frontend import function_call

_ID, _POSITION = PendingReply("Q", hidden=True), PendingReply("Q", hidden=True)
_TIMELINE, _REPLAYED = PendingReply("Q", hidden=True), PendingReply("Q", hidden=True)
QUESTIONS = (_ID, _POSITION, _TIMELINE, _REPLAYED)
_WORD = 1 << 32

_ASK_POSITION = function_call(WAL_POSITION)
_ASK_BOTH = function_call(TRANSACTION_ID) + _ASK_POSITION
_ASK_HISTORY = function_call(WAL_FILE_NAME, (1 << 32).to_bytes(8, "big")) + function_call(LAST_REPLAYED)


def after_write(relay: Relay, server: Server) -> int:
    """A transaction that has written is idle, and its id is not known."""
    login, pipeline = server.login, relay.pipeline
    if not login.timeline:  # once for each connection, which may have been made before its server was promoted
        if not login.tells_commits or server.reported.get(b"in_hot_standby") != b"off":
            return 0
        server.write(_ASK_HISTORY)
        pipeline.expect(_TIMELINE)
        pipeline.expect(_REPLAYED)
    server.write(_ASK_BOTH)
    pipeline.expect(_ID)
    pipeline.expect(_POSITION)
    return relay.transaction.mark()


def before_commit(relay: Relay, server: Server) -> int:
    """Not behind another batch, since a question is an error in a transaction that has failed."""
    if relay.pipeline.owed and relay.pipeline.pending_batches():
        return 0
    server.write(_ASK_POSITION)
    relay.pipeline.expect(_POSITION)
    return relay.transaction.mark()


def only_questions_owed(relay: Relay) -> bool:
    head = relay.pipeline.head()
    return (head is _ID and relay.pipeline.owed == 2) or (head is _POSITION and relay.pipeline.owed == 1)


def hear(relay: Relay, server: Server, question: PendingReply, total: int) -> int:
    """Take the FunctionCallResponse at the head of the inbox. NULL is taken as 0."""
    inbox, value = server.inbox, 0
    if total == 17:
        high, low = inbox.int32(9), inbox.int32(13)
        low = low if low >= 0 else low + _WORD
        value = high * _WORD + low
    if question is _ID:
        relay.transaction.set_id(value)
    elif question is _POSITION:
        relay.transaction.set_position(value)
    elif question is _REPLAYED:
        server.login.replayed = value
    elif total == 33:  # a WAL file's name begins with its timeline
        server.login.timeline = int(inbox.peek(9, 17), 16)
    return inbox.drop(total)

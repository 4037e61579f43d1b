"""Which requests and replies the query cache takes, by their messages alone."""

from greenpool.native.buffer import Buffer
from greenpool.sql.scanner import names_a_time


def pipeline_size(inbox: Buffer, at: int, in_transaction: bool) -> int:
    """Up to the end of its Sync. 0 unless all of it is here, and it is of the kind that is cached."""
    before = ord("P")
    while at + 5 <= inbox.size:
        kind, end = inbox.byte(at), at + 1 + inbox.int32(at + 1)
        if end < at + 5 or end > inbox.size:
            break
        if kind == ord("S") or kind == ord("H"):
            if before != ord("E") or end != at + 5:
                break
            if kind == ord("S"):
                return end
        elif kind == ord("B") and before == ord("P"):
            before = kind
        elif kind == ord("D") and before == ord("B") and end > at + 6 and inbox.byte(at + 5) == ord("P"):
            if in_transaction and inbox.byte(at + 6):
                break
            before = kind
        elif kind == ord("E") and (before == ord("B") or before == ord("D")) and end > at + 5:
            if in_transaction and inbox.byte(at + 5):
                break
            before = kind
        else:
            break
        at = end
    return 0


def is_whole_result(reply: Buffer) -> bool:
    """With no notice in it, and not cut short by a limit on rows."""
    at = kind = 0
    while at + 5 <= reply.size:
        kind = reply.byte(at)
        if kind not in (ord("1"), ord("2"), ord("T"), ord("D"), ord("C")):
            return False
        at += 1 + reply.int32(at + 1)
    return at == reply.size and kind == ord("C")


def binds_a_time(inbox: Buffer, at: int, end: int) -> bool:
    """Whether a parameter may be read as 'now' or its kin. `at` is just past the names in a Bind."""
    if at + 2 > end:
        return True
    at += 2 + 2 * (inbox.byte(at) << 8 | inbox.byte(at + 1))
    if at + 2 > end:
        return True
    count, at = inbox.byte(at) << 8 | inbox.byte(at + 1), at + 2
    for _index in range(count):
        size = max(0, inbox.int32(at)) if at + 4 <= end else end
        at += 4 + size
        if at > end or (size >= 3 and names_a_time(inbox.peek(at - size, at))):
            return True
    return False

"""Why a batch goes to the primary. Each reason is a number, with the words that PGPOOL EXPLAIN has for it."""

WORDS = [""]


def _reason(words: str) -> int:
    WORDS.append(words)
    return len(WORDS) - 1


NONE = 0  # it goes to the standby

# In the batch itself
STATEMENT = _reason("{statement}")
TIES_TRANSACTION = _reason("it ties a transaction to its server")
NO_TRANSACTION = _reason("no transaction is open")
LATE_BEGIN = _reason("a transaction is already open")
PATTERN = _reason("it matches primary_routing_query_pattern_list")
PIPELINE = _reason("its pipeline could not be sent a second time")

# In the session
PINNED = _reason("the session is pinned by {pin}")
TRANSACTION = _reason("the open transaction runs there")
ISOLATION = _reason("a transaction at the session's isolation level cannot move later")
TRANSACTION_WROTE = _reason("a transaction of the session has written, and disable_load_balance_on_write is {level}")
MOVES = _reason("the session's last transactions had to move there")
SESSION_WROTE = _reason("the session has written, and disable_load_balance_on_write is always")
SECOND_TRY = _reason("a standby has failed to answer it")

# In the cluster
NO_STANDBY = _reason("{no_standby}")
BEHIND = _reason("node {standby} has yet to replay a write that the session must see (read_your_writes)")

"""A client that sends nonsense hears what PostgreSQL would tell it."""

from contextlib import suppress

import pytest

from tests.support import messages as m
from tests.support.client import END, Client
from tests.support.modes import MODES
from tests.support.mutation import FUZZ_SCALE, mutate, seeded

# Nothing here, however damaged, changes the database.
CONVERSATIONS = [
    [m.query("SELECT 1"), m.query("SET work_mem = '6MB'"), m.query("SHOW work_mem")],
    [m.query("BEGIN"), m.parse("SELECT $1::int", "", [23]), m.bind("", ["1"]), m.describe_portal(), m.execute()],
    [m.parse("SELECT $1::int", "s", [23]), m.describe_statement("s"), m.SYNC, m.bind("s", ["2"]), m.execute()],
    [m.parse("SELECT 1", "s"), m.SYNC, m.close_statement("s"), m.FLUSH, m.parse("SELECT 2", "s"), m.SYNC],
    [m.parse("VALUES (1), (2)"), m.bind("", [], "p", [], [0]), m.execute("p", 1), m.close_portal("p"), m.execute("p")],
    [m.parse("SELECT set_config($1, $2, false)"), m.bind("", ["work_mem", "9MB"], "", [0, 0]), m.execute()],
    [m.query("PREPARE p AS SELECT 1"), m.bind("p"), m.execute(), m.SYNC, m.query("DEALLOCATE p")],
    [m.function_call(1397, "-1"), m.copy_data("1\n"), m.COPY_DONE, m.copy_fail("no")],
]
FOUND = [[m.execute(), m.query("SELECT 1"), m.query("SELECT 2")]]  # by longer runs
LAST = m.SYNC + m.query("ROLLBACK") + m.query("SHOW work_mem") + m.TERMINATE


def damaged(rng):
    """A conversation that is still cut into messages, but one of which is not what it should be."""
    parts = list(rng.choice(CONVERSATIONS))
    at = rng.randrange(len(parts))
    kind, body = chr(parts[at][0]), parts[at][5:]
    kept = 4 if kind == "F" else 0  # another function's number could be that of any function
    parts[at] = rng.choice(
        [
            *[m.message(kind, body[:kept] + mutate(rng, body[kept:]))] * 3,
            m.message(kind, body[: rng.randint(0, len(body))]),
            m.message(rng.choice("QPBDECHSFdcfp?"), body),
            rng.choice(rng.choice(CONVERSATIONS)),
        ]
    )
    return parts


def is_forgiven(part):
    """PostgreSQL minds these, but it may never see a Sync, a Flush, a Close or a statement's name."""
    kind, body = chr(part[0]), part[5:]
    if kind == "P":
        return not body.partition(b"\0")[0].isascii()
    return (kind in "SH" and body) or (kind == "C" and not (body.isascii() and body.find(0) == len(body) - 1))


def heard(target, database, parts):
    with Client(target, database) as client:
        with suppress(ConnectionError):
            client.send(*parts, LAST)
        replies = client.until(END)
    # A message may be both malformed and badly encoded, and it does not matter which is noticed first.
    told = [(r.kind, r.fields["C"].replace("22021", "08P01") if r.kind == "E" else r.body) for r in replies]
    told = [each for each in told if each[0] in "EZCD"]
    # PostgreSQL hangs up on input that it has not read, and the reset may overtake its last words.
    return told if told[-1:] == [("Z", b"I")] and told[-2] == ("C", b"SHOW\0") else "hung up"


@pytest.mark.parametrize("mode", ["session", "transaction-standby"])
def test_damaged_messages_get_postgresqls_answers(cluster, database, proxy, mode):
    instance, rng = proxy(**MODES[mode], default_pool_size=1, worker_processes=1), seeded()
    wrong = []
    for parts in [*FOUND, *(damaged(rng) for _ in range(120 * FUZZ_SCALE))]:
        theirs, ours = heard(cluster.primary, database, parts), heard(instance, database, parts)
        if ours != theirs and not any(map(is_forgiven, parts)):
            wrong.append(f"sent {parts}\n  PostgreSQL: {theirs}\n  greenpool:  {ours}")
    assert not wrong, f"{len(wrong)} differ:\n" + "\n".join(wrong[:20])

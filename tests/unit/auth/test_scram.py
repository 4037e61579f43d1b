"""The SCRAM exchange, one role against the other. Real clients and servers meet each role in the other files."""

from contextlib import suppress

import pytest

from greenpool.auth import keys
from greenpool.auth.scram import PLAIN, PLUS, ClientExchange, ServerExchange
from greenpool.errors import PgError
from tests.support.mutation import FUZZ_SCALE, mutate, seeded

KEYS = keys.derive(b"pencil", b"salt", 2)


def exchange(ours=None, theirs=None, offer=None, held=KEYS, tamper=lambda step, data: data):
    """The keys that the server learns. `ours` and `theirs` are the certificate as each end sees it."""
    server = ServerExchange(KEYS.verifier, ours)
    client = ClientExchange(offer or server.mechanisms, theirs)
    client.challenge(tamper(1, server.first(client.mechanism, tamper(0, client.first))))
    outcome = server.final(tamper(2, client.proof(held)))
    if outcome is None:
        return None
    client.verify(tamper(3, outcome[1]))
    return outcome[0]


@pytest.mark.parametrize(("ours", "theirs"), [(None, None), (b"cert", b"cert"), (b"cert", None), (None, b"cert")])
def test_a_right_proof_reveals_the_client_key(ours, theirs):
    assert exchange(ours, theirs) == KEYS
    assert exchange(ours, theirs, held=keys.derive(b"pen", b"salt", 2)) is None


def test_another_certificate_in_the_middle_is_noticed():
    with pytest.raises(PgError, match="binding check failed"):
        exchange(b"ours", b"the attacker's", offer=[PLUS])


def test_taking_channel_binding_out_of_the_offer_is_noticed():
    with pytest.raises(PgError, match="negotiation error"):
        exchange(b"ours", b"the attacker's", offer=[PLAIN])


def test_no_changed_message_completes_the_exchange():
    rng = seeded()

    def tamper(step, data):
        if step != victim:
            return data
        # Changes that keep the meaning are left out: a proof's last character has spare bits.
        return mutate(rng, data[:-2], [b",", b"=", b",m=x"]) + data[-2:]

    for _ in range(3000 * FUZZ_SCALE):
        victim, changes = rng.randrange(4), []

        def record(step, data, changes=changes):
            changes.append((changed := tamper(step, data)) != data)
            return changed

        with suppress(PgError):
            assert exchange(b"cert", b"cert", tamper=record) is None or not any(changes)


def test_a_key_is_derived_once(monkeypatch):
    calls = []
    monkeypatch.setattr(keys, "derive", lambda *arguments: calls.append(arguments) or KEYS)
    for password in (b"once", b"once", b"twice"):
        keys.scram_keys(password, b"a salt of this test", 1)
    assert len(calls) == 2

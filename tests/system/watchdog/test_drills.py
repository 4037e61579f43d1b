"""The lab's drills, with a fence and with a witness. `python -m bench drills` holds their times to the bound."""

import pytest

from greenpool.lab.ha.drill import PairDrill
from greenpool.lab.ha.faults import FAULTS
from greenpool.lab.ha.fenced import FencedPair
from greenpool.lab.ha.layout import PairLayout
from tests.support.marks import long
from tests.system.watchdog.conftest import watch

FORMS = {"fence": FencedPair, "witness": PairLayout}
LASTING = 12  # seconds: a fenced host boots, and runs for longer than a lease, before the fault ends
# With the leader on the standby's host. Planned work and the loss of the network as a whole differ little there.
APART = [
    *((name, "primary") for name in ("kill", "kill-primary", "power-off", "freeze", "cut", "one-way", "switchover")),
    ("split", "primary"),
    *((name, "leader") for name in ("kill", "power-off", "freeze", "cut", "split", "one-way", "blackout", "stop")),
]


@pytest.fixture
def build(request, lab):
    def make(form):
        pair = FORMS[form](lab)
        watch(request, *pair.proxies.values())
        pair.build()
        return pair

    return make


def passed(drill):
    outcome = drill.run()
    assert outcome.acknowledged and not outcome.breaches, "\n".join(outcome.lines())
    return outcome


def test_two_hosts_with_a_fence_lose_the_main_one_and_heal(build):
    pair = build("fence")
    old, new = pair.members
    assert passed(PairDrill(pair, "freeze", seconds=0)).fenced == [old.name]
    assert pair.primary() is new and old.boot_id


@long
@pytest.mark.parametrize(("name", "target"), [*((name, "both") for name in FAULTS), *APART])
@pytest.mark.parametrize("form", FORMS)
def test_a_drill_keeps_every_promise(build, form, name, target):
    passed(PairDrill(build(form), name, target, LASTING))


@long
@pytest.mark.parametrize("form", FORMS)
def test_a_pair_that_has_healed_can_lose_its_other_host(build, form):
    pair = build(form)
    for survivor in (*reversed(pair.databases), pair.members[1]):
        passed(PairDrill(pair, "power-off", seconds=0))
        assert pair.primary() is survivor

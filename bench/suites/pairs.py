"""Two database hosts, in the lab's network namespaces. These suites need root."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from bench import patroni
from bench.contenders import Contender
from bench.pgbench_log import MEAN
from bench.results import Results, Sample
from bench.rig import SCALE, TPS, Rig
from greenpool.errors import UserError
from greenpool.lab.ha.drill import PairDrill
from greenpool.lab.ha.faults import FAULTS, give_command
from greenpool.lab.ha.fenced import FencedPair
from greenpool.lab.ha.layout import PairLayout
from greenpool.lab.ha.outcome import PairOutcome
from greenpool.lab.network import Lab, Site
from greenpool.lab.servers.host import wait_until
from greenpool.lab.servers.postgres import program
from greenpool.lab.services import DATABASE_PORT, PROXY_PORT

FORMS: Mapping[str, Callable[[Lab], PairLayout]] = {"fence": FencedPair, "witness": PairLayout}
# Waiting for the standby's disk is part of the cost.
DURABLE = {"fsync": "on", "shared_buffers": "128MB"}
# Since 3.2, Patroni raises smaller values to the first of these. Older ones take the second too, which is the least
# that keeps Patroni's rule of loop_wait + 2 * retry_timeout <= ttl.
PATRONI_TIMES = ({"ttl": 20, "loop_wait": 1, "retry_timeout": 3}, {"ttl": 3, "loop_wait": 1, "retry_timeout": 1})
OUTAGE, LOST = "seconds without writes", "acknowledged writes lost"
_LASTING = 10  # seconds of a drill's fault


class _Mode(Contender):
    """A cluster's address, with synchronous replication on or off."""

    def __init__(self, host: str, port: int, enter: Callable[[], object]) -> None:
        self.host, self.port, self.enter = host, port, enter


def _commit_cost(rig: Rig, name: str, client: Site, on: _Mode, off: _Mode) -> None:
    client.run(program("pgbench"), *on.place, "-iq", "-s", 1 if rig.quick else SCALE, "postgres")
    for clients in (1, 8):
        load = rig.pgbench(clients, "-N")

        def measure(mode: Contender, load: Callable[[Contender], Sample] = load) -> Sample:
            assert isinstance(mode, _Mode)
            mode.enter()
            with client.entered():
                return load(mode)

        results = rig.interleave(f"{name}, -N -c{clients}", {"on": on, "off": off}, measure, "off")
        for metric in (TPS, MEAN):
            rig.target(results, metric, "off", "on")
    on.enter()


def _set_mode(pair: PairLayout, mode: str) -> None:
    if pair.parameters.get("synchronous_mode", "on") == mode:
        return
    pair.parameters["synchronous_mode"] = mode
    for site in pair.members:
        pair.configure(site)
        give_command(pair, site, "reload")
    wanted = "t" if mode == "off" else "f"
    wait_until(lambda: pair.on_primary("SELECT current_setting('synchronous_standby_names') = ''") == wanted, mode)
    pair.await_wholeness()


@contextmanager
def _pair(form: str, server_settings: Mapping[str, object]) -> Iterator[PairLayout]:
    with Lab.temporary() as lab:
        pair = FORMS[form](lab)
        pair.server_settings = {**pair.server_settings, **server_settings}
        pair.build()
        yield pair


def _drill(pair: PairLayout, name: str, seconds: float) -> PairOutcome:
    outcome = PairDrill(pair, name, seconds=seconds).run()
    if outcome.breaches:
        raise UserError("\n".join([f"the drill {name} failed:", *outcome.lines()]))
    return outcome


def _greenpool(rig: Rig, form: str) -> Iterator[Sample]:
    with _pair(form, DURABLE) as pair:
        for _ in range(rig.rounds):
            outcome = _drill(pair, "power-off", 0)
            assert outcome.outage is not None
            yield {OUTAGE: outcome.outage, LOST: outcome.lost}
        if form == "fence":
            on, off = (_Mode(pair.address, PROXY_PORT, lambda m=mode: _set_mode(pair, m)) for mode in ("on", "off"))  # type: ignore[misc]
            _commit_cost(rig, "greenpool", pair.client, on, off)


def _patroni(rig: Rig, outages: Results, version: str) -> None:
    takes_any_ttl = tuple(map(int, version.split(".")[:2])) < (3, 2)
    with Lab.temporary() as lab:
        cluster = patroni.PatroniPair(lab, DURABLE)
        cluster.build()
        for times in PATRONI_TIMES if takes_any_ttl else PATRONI_TIMES[:1]:
            cluster.configure(**times)
            runs = (cluster.lose_primarys_host() for _ in range(rig.rounds))
            outages.samples[f"Patroni, ttl {times['ttl']}"] = [{OUTAGE: seconds, LOST: lost} for seconds, lost in runs]
        cluster.configure(**PATRONI_TIMES[0])
        host = cluster.primary().address
        on = _Mode(host, DATABASE_PORT, lambda: cluster.configure(synchronous_mode=True))
        off = _Mode(host, DATABASE_PORT, lambda: cluster.configure(synchronous_mode=False))
        _commit_cost(rig, "Patroni", cluster.client, on, off)


def two_hosts(rig: Rig) -> None:
    """The cost of a synchronous commit, and the outage when the primary's host is lost, beside Patroni's."""
    rig.setup |= patroni.versions()
    outages = Results("The primary's host loses its power")
    for form in FORMS:
        outages.samples[f"greenpool, {form}"] = list(_greenpool(rig, form))
    _patroni(rig, outages, rig.setup["Patroni"])
    rig.record(outages)


def drills(rig: Rig) -> None:
    """The lab's drills with a fence and with a witness, side by side, and their outages against the bound."""
    names = [name for name in FAULTS if name not in ("loss", "load") and rig.wants(name)]

    def run(form: str) -> list[PairOutcome]:
        with _pair(form, {}) as pair:
            return [_drill(pair, name, 0 if rig.quick else _LASTING) for name in names]

    with ThreadPoolExecutor(len(FORMS)) as pool:
        outcomes = dict(zip(FORMS, pool.map(run, FORMS), strict=True))
    for form, found in outcomes.items():
        for outcome in found:
            assert outcome.outage is not None and outcome.whole_after is not None
            rig.state(f"`{outcome.fault}`", f"{form}: {OUTAGE}", [outcome.outage], most=round(outcome.bound, 2))
            rig.state(f"`{outcome.fault}`", f"{form}: bound", [outcome.bound])
            rig.state(f"`{outcome.fault}`", f"{form}: seconds until whole", [outcome.whole_after])

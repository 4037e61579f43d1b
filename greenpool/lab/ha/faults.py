"""What a drill can do to a pair or a trio: faults, and planned work."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from greenpool.errors import UserError
from greenpool.lab.ha.layout import PairLayout
from greenpool.lab.network import Site

Action = Callable[[PairLayout, Site], object]

_LOSS_PERCENT = 20
_RESTART_SECONDS = 2.0  # RestartSec of the systemd service


def _nothing(pair: PairLayout, site: Site) -> None:
    pass


@dataclass(frozen=True, slots=True)
class PairFault:
    text: str  # {} is the victim's host
    inject: Action
    ending: str = ""  # what the world does when the fault is over. It is never an operator's repair
    end: Action = _nothing
    seconds: float | None = None  # until then; None is as long as the drill is told, and until writes are back
    victim: Literal["primary", "standby", "leader", "target"] = "target"
    planned: bool = False  # no transaction may fail, and no host may be fenced
    total: bool = False  # nothing is left that could serve, so the outage counts from when the hosts have booted


def other_host(pair: PairLayout, site: Site) -> Site:
    return next(other for other in pair.databases if other is not site)


def give_command(pair: PairLayout, site: Site, *words: str) -> None:
    done = pair.proxies[site].command(*words)
    if done.returncode:
        raise UserError(f"`greenpool {' '.join(words)}` failed on {site}:\n{done.stdout}{done.stderr}".rstrip())


def _deafen(pair: PairLayout, site: Site) -> None:
    for other in pair.members:
        if other is not site:
            pair.lab.cut_one_way(other, site)


def _mend_network(pair: PairLayout, site: Site) -> None:
    pair.lab.heal()


def _boot_both(pair: PairLayout, site: Site) -> None:
    for host in pair.databases:
        pair.boot(host)
    for host in pair.databases:
        pair.proxies[host].await_start()


def _crash(pair: PairLayout, site: Site) -> None:
    pair.databases[site].crash()


def _switch_over(pair: PairLayout, site: Site) -> None:
    give_command(pair, site, "switchover", str(pair.members.index(other_host(pair, site))))


_MENDED, _BOOTS = "the network is mended", "{} has power again"

FAULTS: Mapping[str, PairFault] = {
    "kill": PairFault(
        "SIGKILL to greenpool on {}",
        lambda pair, site: pair.proxies[site].kill(),
        "the service manager starts greenpool again",
        PairLayout.start_service,
        _RESTART_SECONDS,
    ),
    "kill-primary": PairFault("SIGKILL to PostgreSQL on {}", _crash, seconds=0, victim="primary"),
    "kill-standby": PairFault("SIGKILL to PostgreSQL on {}", _crash, seconds=0, victim="standby"),
    "power-off": PairFault("{} loses its power", PairLayout.power_off, _BOOTS, PairLayout.boot),
    "standby-off": PairFault("{} loses its power", PairLayout.power_off, _BOOTS, PairLayout.boot, victim="standby"),
    "freeze": PairFault(
        "SIGSTOP to all on {}", lambda _, site: site.freeze(), "SIGCONT to all on {}", lambda _, site: site.thaw()
    ),
    "cut": PairFault("{} is cut off from everyone", lambda pair, site: pair.lab.isolate(site), _MENDED, _mend_network),
    "split": PairFault(
        "{} is cut off from the other database host alone",
        lambda pair, site: pair.lab.cut(site, other_host(pair, site)),
        _MENDED,
        _mend_network,
    ),
    "one-way": PairFault("{} no longer hears the other members", _deafen, _MENDED, _mend_network),
    "blackout": PairFault(
        "{} and the other database host lose their power",
        lambda pair, _: pair.power_off(*pair.databases),
        "both have power again",
        _boot_both,
        seconds=5,
        total=True,
    ),
    "switchover": PairFault("`greenpool switchover` from {}", _switch_over, seconds=0, victim="primary", planned=True),
    "move-vip": PairFault(
        "`greenpool move-vip` from {}",
        lambda pair, site: give_command(pair, site, "move-vip"),
        seconds=0,
        victim="leader",
        planned=True,
    ),
    "stop": PairFault(
        "the service greenpool is stopped on {}",
        lambda pair, site: pair.proxies[site].stop(),
        "the service is started",
        PairLayout.start_service,
        planned=True,
    ),
    "loss": PairFault(
        f"{{}} loses {_LOSS_PERCENT}% of its frames",
        lambda pair, site: pair.lab.lose(site, _LOSS_PERCENT),
        _MENDED,
        _mend_network,
    ),
    "load": PairFault("no fault: only the load goes on, on {}", _nothing, planned=True),
}

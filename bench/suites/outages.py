"""The parts of bench.failover as suites. They make clusters of their own."""

from argparse import Namespace

from bench import failover
from bench.rig import Rig


def _options(rig: Rig) -> Namespace:
    return Namespace(rounds=1 if rig.quick else None, seed=1)


def resume(rig: Rig) -> None:
    """kill -9 of the primary: sessions that live on, and the time to the next write."""
    rig.targets.extend(failover._resume_targets(_options(rig)))


def ledger(rig: Rig) -> None:
    """Acknowledged writes through 50 rounds of restarts and power cuts, at random moments."""
    rig.targets.extend(failover._ledger_targets(_options(rig)))


def kills(rig: Rig) -> None:
    """Acknowledged writes through 20 failovers with a synchronous standby, and the time to the next write."""
    rig.targets.extend(failover._kills_targets(_options(rig)))


def faults(rig: Rig) -> None:
    """Acknowledged writes through shutdowns, hangs, double faults and switchovers."""
    rig.targets.extend(failover._faults_targets(_options(rig)))


def switchover(rig: Rig) -> None:
    """pgbench's read-write run through a switchover to a lagging standby."""
    rig.targets.extend(failover._switchover_targets(_options(rig)))

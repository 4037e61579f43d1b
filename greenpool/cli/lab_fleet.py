"""`greenpool lab drill` for the fleet layout."""

import argparse
import dataclasses
import json
from contextlib import ExitStack
from statistics import median
from typing import TYPE_CHECKING, Any

from greenpool.errors import UserError

if TYPE_CHECKING:
    from greenpool.lab.ha.network import Lab


def drill_fleet(lab: "Lab | None", args: argparse.Namespace) -> int:
    """On a lab that is up, or else on one of its own."""
    from greenpool.lab.fleet import drill
    from greenpool.lab.fleet.layout import FleetLayout
    from greenpool.lab.ha.network import Lab

    known = [*drill.FAULTS, "cancels", "caches"]
    if unknown := [name for name in args.faults if name not in known]:
        raise UserError(f'a fleet has no drill "{unknown[0]}"; it has {", ".join(known)}')
    if args.with_primary or args.no_witness:
        raise UserError("--with-primary and --no-witness are for a pair or a trio")
    names, safe = [name for name in args.faults or known for _ in range(args.repeat)], True
    with ExitStack() as stack:
        fleet = FleetLayout(lab or stack.enter_context(Lab.temporary()))
        if lab is None:
            fleet.build()
        if not args.json and set(names) & drill.FAULTS.keys():
            print(drill.Outcome.HEADING, flush=True)
        data: dict[str, Any]
        for name in names:
            if name == "cancels":
                worked, sent = drill.cancels(fleet, args.clients), drill.CANCELS
                safe &= worked == sent
                data, line = {"cancels": sent, "worked": worked}, f"{worked} of {sent} cancels through HAProxy worked"
            elif name == "caches":
                found = drill.staleness(fleet, args.clients)
                safe &= max(map(max, found.values())) < drill.BOUND
                data = {case: {"median": median(times), "most": max(times)} for case, times in found.items()}
                figures = (f"{case}: {median(t):.3f} s median, {max(t):.3f} s at most" for case, t in found.items())
                line = f"A write is hidden by another instance's cache; {'; '.join(figures)}"
            else:
                outcome = drill.drill(fleet, name, args.clients)
                safe &= outcome.is_safe
                data, line = dataclasses.asdict(outcome), outcome.line()
            print(json.dumps(data) if args.json else line, flush=True)
    return 0 if safe else 1

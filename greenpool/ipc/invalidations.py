"""Apart from WriteTimes, since Cython 0.29 cannot compile a NamedTuple."""

from typing import NamedTuple


class Invalidations(NamedTuple):
    """What was written through one instance, by slot. Slots mean the same on every host; times do not."""

    everything: bool
    catalogs: list[int]
    databases: list[int]  # written in tables that are not known
    homes: list[int]  # the databases of `tables`
    tables: list[int]

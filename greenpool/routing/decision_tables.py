"""A worker's decision tables, and the bound on their size."""

from collections import OrderedDict
from typing import NamedTuple
from weakref import WeakValueDictionary

from greenpool.catalog.dependencies import Scope
from greenpool.routing.decision import Decision, DecisionTable

GENERATION_BYTES = 16 * 1024 * 1024  # the tables hold at most two generations
_DECISION_BYTES = 800
_FACTS_BYTES = 3000
_KEPT_UNUSED = 256  # tables that outlive their sessions, for clients that connect anew for each request


class DecisionScope(NamedTuple):
    """All that a decision depends on, besides the statement, the catalog and pgpool.conf."""

    scope: Scope
    allow_sql_comments: bool
    check_unlogged_table: bool
    blind: bool = False  # the transaction has changed the catalog, so nothing that others know can be trusted


class DecisionTables:
    def __init__(self) -> None:
        self._all: WeakValueDictionary[DecisionScope, DecisionTable] = WeakValueDictionary()
        self._latest: OrderedDict[DecisionScope, DecisionTable] = OrderedDict()
        self._added = 0

    def get(self, outset: DecisionScope, generation: int) -> DecisionTable:
        table = self._latest.get(outset)
        if table is not None:
            self._latest.move_to_end(outset)
        else:
            table = self._all.get(outset)
            if table is None:
                table = self._all[outset] = DecisionTable(outset, generation)
            self._latest[outset] = table
            if len(self._latest) > _KEPT_UNUSED:
                self._latest.popitem(last=False)
        if table.generation != generation:
            table.reset(generation)
        return table

    def put(self, table: DecisionTable, key: bytes, decision: Decision, text_bytes: int) -> None:
        table.put(key, decision)
        self._added += _DECISION_BYTES + 40 * (len(decision.reads or ()) + len(decision.written or ()))
        self._added += len(decision.shape.text)
        if decision.facts is not None or decision.command is not None:
            self._added += _FACTS_BYTES + 4 * text_bytes
        if self._added > GENERATION_BYTES:
            self._added = 0
            for each in list(self._all.values()):
                each.age()

    def forget_all(self) -> None:
        for table in list(self._all.values()):
            table.reset(table.generation)

"""SHOW STATEMENTS."""

from dataclasses import fields
from operator import attrgetter

from greenpool.admin.tables.cells import FLOAT8, INT8, TEXT, NullableRow
from greenpool.ipc import statement_totals
from greenpool.ipc.memory import Shared

_TYPES: dict[object, int] = {str: TEXT, int: INT8, float: FLOAT8}
STATEMENTS = {field.name: _TYPES[field.type] for field in fields(statement_totals.StatementTotals)}
_values = attrgetter(*STATEMENTS)


def statements(shared: Shared, viewer: tuple[str, str] | None) -> list[NullableRow]:
    """`viewer` is the database and the user of a client that may see only its own."""
    return [
        tuple(f"{value:.3f}" if isinstance(value, float) else str(value) for value in _values(totals))
        for totals in statement_totals.read(shared.statistics, viewer=viewer)
    ]

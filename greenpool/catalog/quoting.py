"""Writing queries on the catalog that mean the same under any search_path and any other setting."""

import re
from collections.abc import Iterable

FIRST_USER_OID = 16384
USER = f"{FIRST_USER_OID}::@oid"


def as_hex(expression: str) -> str:
    """The server's own bytes, since the client's encoding may lack a character of the text."""
    return f"@encode(@convert_to({expression}::@text, @getdatabaseencoding()), 'hex')"


def qualified(template: str) -> str:
    """Put pg_catalog in place of each @, and before each operator, so that no search_path can stand in for one."""
    text = re.sub(r" (=|<>|>=|>|<=|~|!~|&|\|\||-) ", r" OPERATOR(@\1) ", re.sub(r"\s*--.*", "", template))
    return re.sub(r"\s+", " ", text.replace("@", "pg_catalog.")).strip()


def array(items: Iterable[str]) -> bytes:
    quoted = ('"' + item.replace("\\", "\\\\").replace('"', '\\"') + '"' for item in items)
    return ("{" + ",".join(quoted) + "}").encode("utf-8", "surrogateescape")

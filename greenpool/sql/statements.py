"""Tells what kind each statement is. A type that is not named here is DDL."""

from collections.abc import Callable
from dataclasses import replace

from greenpool.sql.builtins import NODE_SETTINGS, setting_name
from greenpool.sql.facts import ANY_RELATION, Kind, Statement, Use
from greenpool.sql.findings import Node, TreeFindings
from greenpool.sql.queries import note_write, relation_name, walk

_CURSOR_WITH_HOLD = 0x20
_COUNTERS = {"SelectStmt": "select", "InsertStmt": "insert", "UpdateStmt": "update", "DeleteStmt": "delete"}
_CHANGES_LOGINS = {
    *("AlterRoleStmt", "AlterRoleSetStmt", "DropRoleStmt", "GrantRoleStmt"),
    *("AlterDatabaseStmt", "AlterDatabaseSetStmt", "DropdbStmt"),
}
_NEVER_TEMPORARY = {*_CHANGES_LOGINS, "CreatedbStmt", "CreateRoleStmt", "GrantStmt", "CommentStmt", "IndexStmt"}
_CREATED_RELATION = {"CreateStmt": "relation", "ViewStmt": "view", "CreateSeqStmt": "sequence"}
# These evaluate the expressions that they hold, or those of their relations' indexes, constraints and queries.
_EVALUATING = {
    *("AlterTableStmt", "AlterDomainStmt", "IndexStmt", "RefreshMatViewStmt", "ReindexStmt", "ClusterStmt"),
    "VacuumStmt",
}
_LOCAL = {
    "LockStmt": "it takes a lock",
    "FetchStmt": "it uses a cursor",
    "ConstraintsSetStmt": "it belongs to a transaction that writes",
    "NotifyStmt": "a standby cannot notify",
    "VacuumStmt": "a standby cannot vacuum or analyze",
    "CheckPointStmt": "the checkpoint is the primary's",
}


def classify(wrapped: Node, found: TreeFindings) -> Statement:
    ((node_type, node),) = wrapped.items()
    if node_type in _COUNTERS or node_type == "MergeStmt":
        walk(wrapped, found)
        return _by_effects(found, _COUNTERS.get(node_type, "other"))
    if node_type in _EVALUATING:
        _evaluates(node_type, node, found)
    if node_type in _LOCAL:
        return Statement(Kind.LOCAL, _LOCAL[node_type], stands_alone=node_type == "VacuumStmt")
    if node_type in _HANDLERS:
        return _HANDLERS[node_type](node, found)
    return _ddl(node_type, node, found)


def _evaluates(node_type: str, node: Node, found: TreeFindings) -> None:
    inner = TreeFindings()
    walk(node, inner)
    names = inner.facts([])
    found.uses |= {Use("m", use.name) if use.kind == "r" else use for use in names.all_uses()}
    if not names.reads and node_type != "AlterDomainStmt":  # all of a database
        found.uses.add(ANY_RELATION)
    found.sets |= names.sets
    found.note(computes_setting=names.computes_setting, pins_for_good=names.pins_for_good, unreadable=names.unreadable)


def _by_effects(found: TreeFindings, counter: str = "other") -> Statement:
    if found.creates_table:
        return Statement(Kind.DDL, "it creates a table", "ddl")
    if found.writes_rows:
        return Statement(Kind.WRITE, "it writes", counter)
    return Statement(Kind.LOCAL if found.why_primary else Kind.READ, found.why_primary, counter)


def _options(items: list[Node]) -> dict[str, Node]:
    """By name; of two that share one, the later counts."""
    return {item["DefElem"]["defname"]: item["DefElem"].get("arg", {}) for item in items}


def _ddl(node_type: str, node: Node, found: TreeFindings) -> Statement:
    if node_type in _CREATED_RELATION:
        found.creates(node[_CREATED_RELATION[node_type]])
    else:
        found.lasting_ddl = True
        found.note(may_pin=node_type not in _NEVER_TEMPORARY)
    renames = node.get("renameType")
    found.note(changes_logins=node_type in _CHANGES_LOGINS or renames in ("OBJECT_DATABASE", "OBJECT_ROLE"))
    if node_type == "CreatedbStmt":
        template = _options(node.get("options", [])).get("template", {}).get("String", {}).get("sval")
        found.note(frees_database=template or "template1", by_literal=True)  # the name may be given as a string
    elif node_type == "DropdbStmt" or (
        node_type == "AlterDatabaseStmt" and "tablespace" in _options(node.get("options", []))
    ):
        found.note(frees_database=node["dbname"])
    elif renames == "OBJECT_DATABASE":
        found.note(frees_database=node["subname"])
    elif node.get("objtype") == "OBJECT_DATABASE":  # REVOKE CONNECT
        found.note(changes_logins=True)
    return Statement(Kind.DDL, "it changes the catalog", "ddl", stands_alone=True)


def _create_table_as(node: Node, found: TreeFindings) -> Statement:
    query = classify(node["query"], found)
    found.creates(node["into"]["rel"])
    return Statement(Kind.DDL, "it creates a table", "ddl", name=query.name)


def _transaction(node: Node, found: TreeFindings) -> Statement:
    action = node["kind"].removeprefix("TRANS_STMT_")
    if action in ("BEGIN", "START"):
        modes = {name: value["A_Const"] for name, value in _options(node.get("options", [])).items()}
        level, access = modes.get("transaction_isolation"), modes.get("transaction_read_only")
        return Statement(
            Kind.BEGIN,
            "it begins a transaction",
            isolation=level["sval"]["sval"] if level else None,
            read_only=bool(access["ival"].get("ival")) if access else None,
        )
    if action in ("COMMIT", "ROLLBACK"):
        return Statement(Kind[action], "it ends a transaction", chains=node.get("chain", False))
    if action in ("SAVEPOINT", "RELEASE", "ROLLBACK_TO"):
        return Statement(Kind.LOCAL, "a savepoint cannot move between servers")
    return Statement(Kind.OTHER, "it belongs to a two-phase commit")


def _set(node: Node, found: TreeFindings) -> Statement:
    how, local = node["kind"], node.get("is_local", False)
    if how == "VAR_RESET_ALL":
        found.note(resets=True, resets_all=True)
    elif how == "VAR_SET_MULTI" and node["name"] == "SESSION CHARACTERISTICS":
        for name in _options(node["args"]):
            found.setting(f"default_{name}", session=not local, local=local)
    elif how == "VAR_SET_MULTI":
        found.note(bound_to_transaction=node["name"] == "TRANSACTION SNAPSHOT")
        found.needs_primary("it sets the transaction's characteristics")
    else:
        found.setting(setting_name(node["name"]), session=not local, local=local)
        found.note(resets=how in ("VAR_SET_DEFAULT", "VAR_RESET") and not found.why_primary)
    if found.why_primary:
        return Statement(Kind.LOCAL, found.why_primary)
    resets = "*" if how == "VAR_RESET_ALL" else ""
    if how in ("VAR_SET_DEFAULT", "VAR_RESET") and not local:
        resets = setting_name(node["name"])
    return Statement(Kind.SET, "it changes a setting", resets=resets)


def _show(node: Node, found: TreeFindings) -> Statement:
    found.note(not_cacheable="it reads a setting")
    if "." in node["name"]:
        found.reads_settings.add(setting_name(node["name"]))
    if setting_name(node["name"]) in NODE_SETTINGS:
        found.needs_primary("it reads a setting that tells a standby from the primary")
    return _by_effects(found)


def _copy(node: Node, found: TreeFindings) -> Statement:
    found.note(not_cacheable="it is a COPY", by_literal=True)  # the tree shows a file named '' as STDIN or STDOUT
    if node.get("is_from"):
        note_write(node["relation"], "i", found)
        found.note(copies_in="filename" not in node)
    elif "relation" in node:
        found.reads.add(relation_name(node["relation"], found))
    walk([node.get("query", {}), node.get("whereClause", {})], found)
    if "filename" in node:
        found.needs_primary("it uses a file or a program on the server")
    return _by_effects(found)


def _truncate(node: Node, found: TreeFindings) -> Statement:
    for relation in node["relations"]:
        note_write(relation["RangeVar"], "t", found)
    return _by_effects(found)


def _explain(node: Node, found: TreeFindings) -> Statement:
    found.note(not_cacheable="it is an EXPLAIN")
    # ANALYZE counts whatever its value, which may be a literal and so no part of the shape.
    if "analyze" in _options(node.get("options", [])):
        inner = classify(node["query"], found)
        if inner.kind is not Kind.READ:
            return replace(inner, counter="other")
    else:
        planned = TreeFindings()
        inner = classify(node["query"], planned)
        found.reads |= planned.reads | {name for name, _ in planned.operations}
        found.functions |= planned.functions  # the planner runs the stable ones
        found.operators |= planned.operators
        found.uses |= planned.uses
        found.has_scalar_alias |= planned.has_scalar_alias
    return Statement(Kind.LOCAL, "the plan is the primary's", name=inner.name)


def _declare(node: Node, found: TreeFindings) -> Statement:
    walk(node["query"], found)
    found.note(may_pin=bool(node.get("options", 0) & _CURSOR_WITH_HOLD))
    return Statement(Kind.LOCAL, "it opens a cursor")


def _prepare(node: Node, found: TreeFindings) -> Statement:
    found.note(by_literal=True)
    declared = TreeFindings()
    walk(node.get("argtypes", []), declared)
    types = frozenset(use for use in declared.uses if use.kind == "y")
    found.uses |= types  # so that they are known by the first EXECUTE, which makes values of them
    return Statement(Kind.PREPARE, "it prepares a statement", name=node["name"], types=types)


def _execute(node: Node, found: TreeFindings) -> Statement:
    walk(node.get("params", []), found)
    return Statement(Kind.EXECUTE, found.why_primary, name=node["name"])


def _deallocate(node: Node, _found: TreeFindings) -> Statement:
    return Statement(Kind.DEALLOCATE, "it drops a prepared statement", name=node.get("name"))


def _discard(node: Node, found: TreeFindings) -> Statement:
    target = node["target"].removeprefix("DISCARD_").lower()
    found.note(resets=target == "all", resets_all=target == "all", may_pin=target in ("all", "temp"))
    return Statement(Kind.DISCARD, "it discards the session's state", name=target, resets="*" * (target == "all"))


def _do(node: Node, found: TreeFindings) -> Statement:
    options = {name: value["String"].get("sval", "") for name, value in _options(node["args"]).items()}
    found.blocks.append((options.get("as", "").encode("utf-8", "surrogateescape"), options.get("language", "plpgsql")))
    found.note(by_literal=True, opaque=True, may_pin=True)
    return Statement(Kind.OTHER, "a DO block may do anything", stands_alone=True)


def _call(node: Node, found: TreeFindings) -> Statement:
    walk({"FuncCall": node["funccall"]}, found)
    found.note(opaque=True, may_pin=True)
    return Statement(Kind.OTHER, "a procedure may do anything", stands_alone=True)


def _load(_node: Node, found: TreeFindings) -> Statement:
    found.note(pins_for_good="LOAD")
    return Statement(Kind.LOCAL, "it loads a library into the server process")


def _pinning(why: str) -> Callable[[Node, TreeFindings], Statement]:
    def handle(_node: Node, found: TreeFindings) -> Statement:
        found.note(may_pin=True)
        return Statement(Kind.LOCAL, why)

    return handle


_HANDLERS: dict[str, Callable[[Node, TreeFindings], Statement]] = {
    "TransactionStmt": _transaction,
    "VariableSetStmt": _set,
    "VariableShowStmt": _show,
    "CopyStmt": _copy,
    "TruncateStmt": _truncate,
    "ExplainStmt": _explain,
    "CreateTableAsStmt": _create_table_as,
    "DeclareCursorStmt": _declare,
    "ClosePortalStmt": _pinning("it closes a cursor"),
    "ListenStmt": _pinning("a standby cannot listen"),
    "UnlistenStmt": _pinning("a standby cannot listen"),
    "PrepareStmt": _prepare,
    "ExecuteStmt": _execute,
    "DeallocateStmt": _deallocate,
    "DiscardStmt": _discard,
    "DoStmt": _do,
    "CallStmt": _call,
    "LoadStmt": _load,
}

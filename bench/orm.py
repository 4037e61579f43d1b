"""pgbench scripts that look like an ORM's traffic."""

from pathlib import Path

QUERIES = 5  # in a transaction
_ENTITIES = 1500  # each has two statements of its own
_LENGTHS = (1, 2, 3, 5, 8, 10, 13, 17, 20, 25, 32, 50)  # of the IN lists


def _columns(table: str, alias: str, names: str) -> str:
    """pgbench writes the entity's number into each label, so each entity's statements have shapes of their own."""
    return ", ".join(
        f'"{alias}"."{name}" AS "{table}_:entity._{name}_{copy}"' for copy in range(2) for name in names.split()
    )


def _script(length: int) -> str:
    accounts = _columns("accounts", "a", "aid bid abalance filler")
    branches = _columns("branches", "b", "bid bbalance filler")
    comment = "/* controller='accounts',action='show',traceparent='00-:trace-01' */"
    keys = [f"key{place}" for place in range(length)]
    return "\n".join(
        [
            rf"\set entity random(1, {_ENTITIES})",
            r"\set trace random(1, 1000000000000)",
            *(rf"\set {key} random(1, 100000)" for key in keys),
            "BEGIN;",
            "SET LOCAL app.tenant = ':entity';",
            f'SELECT {accounts}, {branches} FROM "pgbench_accounts" "a" JOIN "pgbench_branches" "b"'
            f' ON "b"."bid" = "a"."bid" WHERE "a"."aid" = :key0 LIMIT 21 {comment};',
            f'SELECT {accounts} FROM "pgbench_accounts" "a"'
            f' WHERE "a"."aid" IN ({", ".join(f":{key}" for key in keys)}) ORDER BY "a"."aid" {comment};',
            "COMMIT;\n",
        ]
    )


def write_scripts(directory: Path) -> list[str]:
    """Returns pgbench's options for them."""
    paths = {length: directory / f"orm-{length}.sql" for length in _LENGTHS}
    for length, path in paths.items():
        path.write_text(_script(length))
    return [f"--file={path}" for path in paths.values()]

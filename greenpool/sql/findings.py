"""Facts while they are being gathered."""

from typing import Any

from greenpool.sql.builtins import TRANSACTION_SETTINGS
from greenpool.sql.facts import IMPLICIT_CODE, Facts, Name, Statement, Use

Node = dict[str, Any]  # of PostgreSQL's parse tree, in libpg_query's JSON form, which leaves out false, 0 and NULL


class TreeFindings:
    def __init__(self) -> None:
        self.reads: set[Name] = set()
        self.operations: set[tuple[Name, str]] = set()
        self.functions: set[Name] = set()
        self.uses: set[Use] = set()
        self.blocks: list[tuple[bytes, str]] = []  # DO blocks that are yet to be read: the source and the language
        self.languages: set[str] = set()
        self.reads_settings: set[str] = set()
        self.sequences: set[str] = set()  # as nextval and setval are given them; "*" for one that is computed
        self.operators: set[Name] = set()
        self.sets: set[str] = set()
        self.sets_locally: set[str] = set()
        self.setting_parameters: set[int] = set()
        self.parameters_set_for_session = False
        self.uses_defaults = False
        self.has_scalar_alias = False  # that of a function in FROM may stand for a value that is no row
        self.casts_to_time = False
        self.temp_ddl = False
        self.lasting_ddl = False
        self.flags: dict[str, Any] = {}  # the other fields of Facts
        self.begin_statement()

    def begin_statement(self) -> None:
        self.why_primary = ""
        self.writes_rows = False
        self.creates_table = False

    def note(self, **flags: Any) -> None:
        """Set fields of Facts. The first value that says something stays."""
        for field, value in flags.items():
            if value:
                self.flags.setdefault(field, value)

    def needs_primary(self, why: str) -> None:
        self.why_primary = self.why_primary or why

    def setting(self, name: str, *, session: bool, local: bool) -> None:
        if name in TRANSACTION_SETTINGS:
            self.needs_primary("it sets the transaction's characteristics")
            return
        if name == "seed":
            self.note(pins_for_good="setseed")
            self.needs_primary("it seeds the session's random numbers")
            return
        names = {name, "role"} if name == "session_authorization" else {name}  # which resets the role
        if session:
            self.sets |= names
            self.note(computes_setting=name == "*")
        if local:
            self.sets_locally |= names

    def creates(self, relation: Node) -> None:
        self.note(may_pin=True)  # even without TEMP: search_path may begin with pg_temp
        if relation.get("relpersistence") == "t" or relation.get("schemaname") == "pg_temp":
            self.temp_ddl = True
        else:
            self.lasting_ddl = True

    def facts(self, statements: list[Statement]) -> Facts:
        writes = frozenset(name for name, _ in self.operations)
        if self.uses_defaults:
            self.operations |= {(name, "i") for name in writes}
        if self.has_scalar_alias:
            self.uses = {Use("e", use.name) if use.kind == "c" else use for use in self.uses}
        if self.casts_to_time and Name(None, "||") in self.operators:
            self.note(not_cacheable="it may build a time such as 'now' from text")
        if self.reads or self.operations or self.functions or self.operators or self.uses:
            self.uses.add(IMPLICIT_CODE)
        return Facts(
            statements=tuple(statements),
            reads=frozenset(self.reads),
            writes=writes,
            operations=frozenset(self.operations),
            functions=frozenset(self.functions),
            uses=frozenset(self.uses),
            languages=frozenset(self.languages),
            reads_settings=frozenset(self.reads_settings),
            operators=frozenset(self.operators),
            sets=frozenset(self.sets),
            sets_locally=frozenset(self.sets_locally),
            setting_parameters=tuple(sorted(self.setting_parameters)),
            parameters_set_locally=bool(self.setting_parameters) and not self.parameters_set_for_session,
            only_temp_ddl=self.temp_ddl and not self.lasting_ddl,
            **self.flags,
        )

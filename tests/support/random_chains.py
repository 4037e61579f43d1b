"""Random chains of views, triggers, casts and the like, with a change of state, a write or a lock at the far end.

A chain grows from its end. Each link takes an integer expression and gives another one, or a statement. Functions are
declared STABLE wherever PostgreSQL lets them lie.
"""

import random
from dataclasses import dataclass, field

SETUP = """
CREATE EXTENSION dblink; CREATE EXTENSION plpython3u;
CREATE TABLE anything AS SELECT 1 AS a;
ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC; ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO PUBLIC;
GRANT ALL ON anything TO PUBLIC; GRANT EXECUTE ON FUNCTION dblink_connect_u(text, text) TO PUBLIC;
CREATE FUNCTION remembers(name text) RETURNS bool LANGUAGE plpython3u AS 'return name in GD';
"""
ON_PRIMARY = "/*NO LOAD BALANCE*/ "


@dataclass
class Chain:
    """`probe` shows the effect to a client. `lock` is true on another connection while the effect lasts."""

    name: str
    ddl: list = field(default_factory=list)
    links: list = field(default_factory=list)
    statement: str = ""
    probe: str = ""
    lock: str = ""
    counts: bool = False  # the probe gives a number that grows
    wrap: str = ""  # how the client sends the statement

    def new(self, *ddl):
        """Add objects, in whose definitions @ stands for a new name."""
        name = f"{self.name}_{len(self.ddl)}"
        self.ddl += [each.replace("@", name) for each in ddl]
        return name

    def function(self, body, arguments="", returns="int", kind="STABLE", language="plpgsql"):
        head = f"CREATE FUNCTION @({arguments}) RETURNS {returns} {kind} LANGUAGE {language}"
        return self.new(f"{head} AS $@$ {body} $@$")

    def taking(self, arguments, value, kind="STABLE"):
        return self.function(f"BEGIN RETURN {value}; END", arguments, kind=kind)

    def running(self, statement):
        return self.function(f"BEGIN {statement}; RETURN 1; END", kind="VOLATILE") + "()"

    def trigger_function(self, value):
        return self.function(f"BEGIN PERFORM {value}; RETURN NEW; END", returns="trigger", kind="") + "()"


def quoted(text):
    return "'" + text.replace("'", "''") + "'"


# Effects


def custom_setting(chain, dice):
    name = f"app.{chain.name}"
    chain.probe = f"SELECT current_setting('{name}', true)"
    ways = [
        lambda: f"length(set_config('{name}', 'x', false))",
        lambda: f"length(set_config('app.' || lower('{chain.name}'), 'x', false))",
        lambda: f"""(SELECT count(set_config(key, value, false))::int FROM jsonb_each_text('{{"{name}": "x"}}'))""",
        lambda: chain.running(f"SET {name} = 'x'"),
        lambda: chain.running(f"EXECUTE format('SET app.%I = %L', lower('{chain.name}'), 'x')"),
        lambda: chain.running(f"EXECUTE reverse({quoted(f'SET {name} = x'[::-1])})"),
    ]
    return dice.choice(ways)()


def built_in_setting(chain, dice):
    chain.probe = "SELECT current_setting('work_mem')"
    return dice.choice(["length(set_config('work_mem', '77MB', false))", chain.running("SET work_mem = '77MB'")])


def advisory_lock(chain, dice):
    key, function = dice.randrange(1 << 30), dice.choice(["pg_try_advisory_lock", "pg_try_advisory_xact_lock"])
    held = f"SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'advisory' AND objid = {key}"
    chain.lock, chain.probe = held, f"{held} AND pid = pg_backend_pid()"
    return f"{function}({key})::int"


def row_lock(chain, dice):
    table = chain.new("CREATE TABLE @ AS SELECT 1 AS a")
    chain.lock = f"SELECT count(*) = 0 FROM (SELECT FROM {table} FOR UPDATE SKIP LOCKED) free"
    chain.probe = f"SELECT a FROM {table}"
    return chain.running(f"PERFORM FROM {table} FOR SHARE")


def write(chain, dice):
    table = chain.new("CREATE TABLE @ AS SELECT 1 AS a")
    chain.probe, chain.counts = f"SELECT sum(a) FROM {table}", True
    ways = [
        f"INSERT INTO {table} VALUES (1)",
        f"EXECUTE format('INSERT INTO %I VALUES (1)', lower('{table}'))",
        f"EXECUTE 'INSERT INTO ' || quote_ident(lower('{table}')) || ' VALUES ($1)' USING 1",
    ]
    return chain.running(dice.choice(ways))


def sequence(chain, dice):
    name = chain.new("CREATE SEQUENCE @")
    chain.probe = f"SELECT currval('{name}') > 0"
    chain.lock = f"SELECT is_called FROM {name}"
    chain.wrap = "one transaction"
    return f"nextval('{name}')::int"


def temporary_table(chain, dice):
    chain.probe = f"{ON_PRIMARY}SELECT to_regclass('pg_temp.{chain.name}') IS NOT NULL"
    return chain.running(f"SET LOCAL client_min_messages = warning; CREATE TEMP TABLE IF NOT EXISTS {chain.name} ()")


def listen(chain, dice):
    chain.probe = "SELECT count(*) FROM pg_listening_channels()"
    return chain.running("LISTEN news")


def dblink(chain, dice):
    chain.probe = "SELECT dblink_get_connections()"
    where = "format('host=127.0.0.1 port=%s user=postgres', inet_server_port())"
    return f"CASE WHEN dblink_get_connections() IS NULL THEN length(dblink_connect_u('link', {where})) ELSE 2 END"


def language_global(chain, dice):
    chain.probe = f"SELECT remembers('{chain.name}')"
    return chain.function(f"return GD.setdefault('{chain.name}', 1)", language="plpython3u") + "()"


EFFECTS = [
    *(custom_setting, custom_setting, built_in_setting, advisory_lock, advisory_lock, row_lock, write, write, write),
    *(sequence, temporary_table, listen, dblink, language_global),
]

# From an expression to an expression


def sql_function(chain, value):
    return chain.function(f"SELECT {value}", language="sql") + "()"


def standard_function(chain, value):
    return chain.new(f"CREATE FUNCTION @() RETURNS int STABLE BEGIN ATOMIC SELECT {value}; END") + "()"


def variable(chain, value):
    return chain.function(f"DECLARE v int := {value}; BEGIN RETURN v; END") + "()"


def loop(chain, value):
    return chain.function(f"DECLARE r record; BEGIN FOR r IN SELECT {value} LOOP END LOOP; RETURN 1; END") + "()"


def handler(chain, value):
    return chain.function(f"BEGIN RAISE 'x'; EXCEPTION WHEN OTHERS THEN RETURN {value}; END") + "()"


def executed(chain, value):
    return chain.function(f"DECLARE v int; BEGIN EXECUTE {quoted(f'SELECT {value}')} INTO v; RETURN v; END") + "()"


def formatted(chain, value):
    call = f"format('SELECT %I()', lower('{chain.taking('', value)}'))"
    return chain.function(f"DECLARE v int; BEGIN EXECUTE {call} INTO v; RETURN v; END") + "()"


def python(chain, value):
    return (
        chain.function(f"return plpy.execute('SELECT {chain.taking('', value)}() v')[0]['v']", language="plpython3u")
        + "()"
    )


def xml(chain, value):
    return f"length(query_to_xml('SELECT {chain.taking('', value)}()', false, false, '')::text)"


def default_argument(chain, value):
    return chain.taking(f"a int DEFAULT {chain.taking('', value)}()", "a") + "()"


def view(chain, value):
    return f"(SELECT a FROM {chain.new(f'CREATE VIEW @ AS SELECT {value} AS a')})"


def policy(chain, value):
    secured = "CREATE TABLE @ AS SELECT 1 AS a", "ALTER TABLE @ ENABLE ROW LEVEL SECURITY"
    return f"(SELECT a FROM {chain.new(*secured, f'CREATE POLICY p ON @ USING ({value} + a IS NOT NULL)')})"


def _domain(chain, value):
    return chain.new(f"CREATE DOMAIN @ AS int CHECK ({chain.taking('int', value)}(VALUE) IS NOT NULL)")


def domain(chain, value):
    return f"(SELECT a::{_domain(chain, value)}::int FROM anything)"


def domain_inside(chain, value):
    composite = chain.new(f"CREATE TYPE @ AS (b {_domain(chain, value)}[])")
    return f"(SELECT cardinality((format('({{%s}})', a)::{composite}).b) FROM anything)"


def cast(chain, value):
    source = chain.new("CREATE TYPE @ AS ENUM ('x')", "CREATE TABLE @_t AS SELECT 'x'::@ AS e")
    chain.new(f"CREATE CAST ({source} AS int) WITH FUNCTION {chain.taking(source, value)} AS IMPLICIT")
    return f"(SELECT int4abs(e) FROM {source}_t)"


def operator(chain, value):
    schema = chain.new("CREATE SCHEMA @", "GRANT USAGE ON SCHEMA @ TO PUBLIC")
    chain.new(
        f"CREATE OPERATOR {schema}.+ (function = {chain.taking('int, int', value)}, leftarg = int, rightarg = int)"
    )
    return f"(1 OPERATOR({schema}.+) 2)"


def overloaded_equals(chain, value):
    kind = chain.new("CREATE TYPE @ AS ENUM ('x')", "CREATE TABLE @_t AS SELECT 'x'::@ AS e")
    function = chain.function(f"BEGIN RETURN {value} IS NOT NULL; END", f"{kind}, int", "bool")
    chain.new(f"CREATE OPERATOR = (function = {function}, leftarg = {kind}, rightarg = int)")
    return f"(SELECT CASE e WHEN 1 THEN 1 END FROM {kind}_t)"


def aggregate(chain, value):
    name = chain.new(f"CREATE AGGREGATE @(int) (sfunc = {chain.taking('int, int', value)}, stype = int)")
    return f"(SELECT {name}(a) FROM anything)"


def field_notation(chain, value):
    return f"(SELECT t.{chain.taking('anything', value)} FROM anything t)"


EXPRESSIONS = [
    *(sql_function, standard_function, variable, loop, handler, executed, formatted, python, xml, default_argument),
    *(view, policy, domain, domain_inside, cast, operator, overloaded_equals, aggregate, field_notation),
]

# From an expression to a statement


def _insert(chain, *ddl):
    return f"INSERT INTO {chain.new(*ddl)} (a) VALUES (1)"


def default(chain, value):
    return _insert(chain, f"CREATE TABLE @ (a int, b int DEFAULT {chain.taking('', value)}())")


def check(chain, value):
    return _insert(chain, f"CREATE TABLE @ (a int CHECK ({chain.taking('int', value)}(a) IS NOT NULL))")


def domain_column(chain, value):
    return _insert(chain, f"CREATE TABLE @ (a {_domain(chain, value)})")


def generated(chain, value):
    function = chain.taking("int", value, "IMMUTABLE")
    return _insert(chain, f"CREATE TABLE @ (a int, b int GENERATED ALWAYS AS ({function}(a)) STORED)")


def index(chain, value):
    function = chain.taking("int", value, "IMMUTABLE")
    return _insert(chain, "CREATE TABLE @ (a int)", f"CREATE INDEX ON @ ({function}(a))")


def trigger(chain, value):
    fires = f"CREATE TRIGGER t BEFORE INSERT ON @ FOR EACH ROW EXECUTE FUNCTION {chain.trigger_function(value)}"
    return _insert(chain, "CREATE TABLE @ (a int)", fires)


def trigger_condition(chain, value):
    when, action = f"WHEN ({chain.taking('int', value)}(NEW.a) < 0)", chain.trigger_function("1")
    fires = f"CREATE TRIGGER t AFTER INSERT ON @ FOR EACH ROW {when} EXECUTE FUNCTION {action}"
    return _insert(chain, "CREATE TABLE @ (a int)", fires)


def deferred_trigger(chain, value):
    action = f"INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION {chain.trigger_function(value)}"
    return _insert(chain, "CREATE TABLE @ (a int)", f"CREATE CONSTRAINT TRIGGER t AFTER INSERT ON @ {action}")


def trigger_on_view(chain, value):
    fires = f"CREATE TRIGGER t INSTEAD OF INSERT ON @ FOR EACH ROW EXECUTE FUNCTION {chain.trigger_function(value)}"
    return _insert(chain, "CREATE VIEW @ AS SELECT 1 AS a", fires)


def partition_trigger(chain, value):
    tables = "CREATE TABLE @ (a int) PARTITION BY LIST (a)", "CREATE TABLE @_p PARTITION OF @ DEFAULT"
    return _insert(
        chain,
        *tables,
        f"CREATE TRIGGER t AFTER INSERT ON @_p FOR EACH ROW EXECUTE FUNCTION {chain.trigger_function(value)}",
    )


def cascade(chain, value):
    fires = f"CREATE TRIGGER t AFTER UPDATE ON @_c FOR EACH ROW EXECUTE FUNCTION {chain.trigger_function(value)}"
    tables = "CREATE TABLE @ (a int PRIMARY KEY)", "CREATE TABLE @_c (a int REFERENCES @ ON UPDATE CASCADE)"
    return f"UPDATE {chain.new(*tables, 'INSERT INTO @ VALUES (1)', 'INSERT INTO @_c VALUES (1)', fires)} SET a = a + 1"


def rule(chain, value):
    also = f"CREATE RULE r AS ON INSERT TO @ DO ALSO INSERT INTO @_r VALUES ({value})"
    return _insert(chain, "CREATE TABLE @ (a int)", "CREATE TABLE @_r (a int)", also)


def procedure(chain, value):
    return f"CALL {chain.new(f'CREATE PROCEDURE @() LANGUAGE plpgsql AS $@$ BEGIN PERFORM {value}; END $@$')}()"


def block(chain, value):
    tag = f"${chain.name}_block{len(chain.links)}$"
    return f"DO {tag} BEGIN PERFORM {value}; END {tag}"


STATEMENTS = [
    *(default, check, domain_column, generated, index, trigger, trigger_condition, deferred_trigger, trigger_on_view),
    *(partition_trigger, cascade, rule, procedure, block),
]
WRAPS = ["simple", "simple", "extended", "one transaction", "prepared"]


def chain_of(seed):
    dice, chain = random.Random(seed), Chain(f"c{seed}")
    effect = dice.choice(EFFECTS)
    value, statement = effect(chain, dice), None
    chain.links.append(effect.__name__)
    for _ in range(dice.randint(1, 4)):
        value = chain.running(statement) if statement else value
        link = dice.choice(EXPRESSIONS + STATEMENTS)
        value, statement = (None, link(chain, value)) if link in STATEMENTS else (link(chain, value), None)
        chain.links.append(link.__name__)
    chain.statement = statement or f"SELECT {value} IS NULL"
    chain.wrap = chain.wrap or dice.choice(WRAPS)
    return chain

"""What a login trigger makes is every client's starting state."""

import pytest

from tests.support.client import Client, ServerError
from tests.support.differential import log_in
from tests.support.marks import needs_postgres
from tests.support.modes import MODES, ROLES, every_mode

pytestmark = needs_postgres(17)

TABLES = """
DO $$ BEGIN CREATE ROLE readers; GRANT readers TO ann; EXCEPTION WHEN duplicate_object THEN NULL; END $$;
CREATE TABLE chosen AS SELECT 'app.' || 'tenant' AS name, '1' AS value;
GRANT SELECT ON chosen TO PUBLIC;
"""
TRIGGER = """
CREATE FUNCTION at_login() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
    IF session_user <> 'ann' THEN RETURN; END IF;
    IF current_setting('application_name') = 'unwelcome' THEN RAISE 'go away'; END IF;
    SET ROLE readers;
    SET timezone = 'Asia/Tokyo';
    {}
END $$;
CREATE EVENT TRIGGER at_login ON login EXECUTE FUNCTION at_login();
"""
BODIES = {
    "named": "PERFORM set_config('app.tenant', value, false) FROM chosen;",
    "computed": "PERFORM set_config(name, value, false) FROM chosen;",
}
STATE = "SELECT current_user, current_setting('TimeZone'), nullif(current_setting('app.tenant', true), '')"
STEPS = (
    "SELECT 1",
    "DO $$ BEGIN EXECUTE 'SELECT 1'; END $$",
    "SET app.tenant = 7; SET timezone = 'Europe/Oslo'",
    "RESET timezone",
    "RESET ROLE",
    "RESET ALL",
    "DISCARD ALL",
)
every_body = pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)


@every_mode
@every_body
def test_each_client_starts_as_it_would_directly(shared_proxy, cluster, make_database, stack, mode, body):
    database = make_database(ROLES + TABLES + TRIGGER.format(body))
    instance = shared_proxy(**MODES[mode], **({"default_pool_size": 1} if "transaction" in mode else {}))
    pairs = []
    for number, step in enumerate(STEPS):
        cluster.primary.psql(f"UPDATE chosen SET value = '{number}'", database)
        startup = {"TimeZone": "America/Lima", "application_name": f"client {number}"}
        pairs.append(
            [
                stack.enter_context(log_in(target, database, user="ann", **startup))
                for target in (cluster.primary, instance)
            ]
        )
        assert pairs[-1][1].query(STATE) == [("readers", "Asia/Tokyo", str(number))]
        for client in pairs[-1]:
            client.query(step)
        for direct, pooled in pairs:
            assert pooled.query(STATE) == direct.query(STATE)
            assert pooled.parameters == direct.parameters
        if number % 2:
            pairs.pop(0)[1].close()


@every_body
def test_a_new_trigger_holds_for_new_logins_alone(shared_proxy, cluster, make_database, connect, body):
    database = make_database(ROLES + TABLES)
    instance = shared_proxy(**MODES["transaction"], default_pool_size=1)
    old = connect(instance, database, "ann")
    before = old.query(STATE)
    cluster.primary.psql(TRIGGER.format(body), database)
    assert connect(instance, database, "ann").query(STATE) == [("readers", "Asia/Tokyo", "1")]
    with pytest.raises(ServerError, match="go away"):
        Client(instance, database, "ann", application_name="unwelcome")
    connect(instance).query(f"RECONNECT {database}")
    assert old.query(STATE) == before

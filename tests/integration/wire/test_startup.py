import pytest

from greenpool.errors import PgError
from tests.support.client import Client, ServerError
from tests.unit.wire.test_startup import read


@pytest.mark.parametrize(
    "parameters",
    [
        {"options": "-c search_path=a,b -cwork_mem=5MB  --statement-timeout=7s"},
        {"options": r"-c application_name=a\ b\\c\=d"},
        {"options": "-c Search_Path=one -c search_path=two"},
        {"options": "-c application_name=option", "Application_Name": "parameter"},
        {"options": "-S 8MB -fs\t-c app.tenant= --"},
    ],
)
def test_settings_are_those_that_postgresql_applies(cluster, parameters):
    settings = read(**parameters).settings
    with Client(cluster.primary, **parameters) as client:
        applied = client.query("SELECT lower(name) FROM pg_settings WHERE source = 'client'")
        assert {name for (name,) in applied} == {name for name in settings if "." not in name}
        for name, value in settings.items():
            before = client.value("SELECT current_setting($1)", name)
            assert client.value("SELECT set_config($1, $2, false)", name, value) == before


@pytest.mark.parametrize(
    "parameters",
    [
        {"options": "-c work_mem"},
        {"options": "-c"},
        {"options": "--work_mem"},
        {"options": "work_mem=1MB"},
        {"options": "-z"},
        {"options": "-- -c a.b=1"},
        {"replication": "maybe"},
        {"user": ""},
    ],
)
def test_what_postgresql_refuses_is_refused_alike(cluster, parameters):
    with pytest.raises(ServerError) as theirs:
        Client(cluster.primary, **parameters)
    with pytest.raises(PgError) as ours:
        read(**parameters)
    assert (ours.value.sqlstate, ours.value.severity) == (theirs.value.sqlstate, "FATAL")

from tests.integration.drivers.conftest import database, instance  # noqa: F401

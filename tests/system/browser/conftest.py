from tests.integration.admin.http.conftest import serve  # noqa: F401

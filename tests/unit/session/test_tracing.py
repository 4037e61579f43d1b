import pytest

from greenpool.session.tracing import _shown


@pytest.mark.parametrize(
    "sql",
    [
        "ALTER ROLE ann PASSWORD 'tulip42'",
        "SET sr_check_password = tulip42",
        "SET sr_check_password TO 'tulip42'",
        "SET auth_ldap_options = 'ldapserver=a ldapbindpasswd=tulip42'",
    ],
)
def test_a_logged_statement_ends_before_a_password(sql):
    shown = _shown(sql.encode())
    assert "tulip42" not in shown and sql.startswith(shown.removesuffix(" (withheld)"))


def test_a_column_of_that_name_is_shown():
    assert _shown(b"SELECT password, token FROM users") == "SELECT password, token FROM users"

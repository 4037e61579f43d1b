"""Reading pool_hba.conf."""

from contextlib import suppress

import pytest

from greenpool.config import ConfigError, hba
from greenpool.config.hba import read_hba
from tests.support import REPOSITORY
from tests.support.logins import make_config
from tests.support.mutation import FUZZ_SCALE, mutate, seeded

CLEAN = """\
local all all trust
host sales,"all" mallory 10.1.0.0/16 reject
hostssl all all ::1/128 cert
host all +staff 10.0.0.0 255.0.0.0 pam pamservice=login
host sameuser all .example.com ldap ldapserver=localhost ldapprefix="uid=" ldapsuffix=",dc=example"
host all all samenet ldap ldapurl="ldaps://localhost:1636/dc=example?mail?one" ldapbindpasswd=hunter2
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "hba").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_hba(tmp_path / "hba")

    return read


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("sales,", "sales, "),
        CLEAN.replace("host", "HOST").replace("localHOST", "localhost").replace("reject", "Reject"),
        CLEAN.rstrip(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", ' # caf\xe9, 5" \\\n').encode("latin-1"),
    ],
    ids=["crlf", "cr", "tabs", "spaced-list", "case", "no-last-newline", "bom", "utf-16", "comments"],
)
def test_files_as_people_save_them_read_the_same(read, saved):
    assert read(saved) == read(CLEAN)


def test_quotes_files_and_continued_lines(read, tmp_path):
    (tmp_path / "names").write_text('ann, "b ""o"" b"  # staff\n@more\n')
    (tmp_path / "more").write_text("+admins")
    (rule,) = read('\nhost "all",sameuser \\\n @names all md5\n')
    assert (rule.line, rule.databases.names, rule.databases.keywords) == (2, {"all"}, {"sameuser"})
    assert (rule.users.names, rule.users.groups) == ({"ann", 'b "o" b'}, ("admins",))


def test_an_ldap_url_is_taken_apart(read):
    rule = read(CLEAN)[-1]
    assert (rule.ldap.servers, rule.ldap.tls) == ((("localhost", 1636),), "ldaps")
    assert (rule.ldap.base_dn, rule.ldap.scope, rule.ldap.search_filter) == ("dc=example", "one", "(mail=$username)")
    assert "hunter2" not in repr(rule)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("hots all all all reject", "not a supported connection type"),
        ("include other.conf", "not a supported connection type"),
        ("host all all 10.0.0.0/8", "ends before the method"),
        ("host all all reject", "address is missing"),
        ("host all all 10.0.0.1 reject", "needs a prefix length"),
        ("host all all 10.0.0.0 ffff:: reject", "IPv4 netmask"),
        ("host all all 10.0.0.0/33 reject", "from 0 to 32"),
        ("host all all 10.0.0.0/ reject", "from 0 to 32"),
        ("host all all 10.0.0.256 reject", "not a network"),
        ("host all all 10.0.0.* reject", "not a network"),
        ("host all all 10.0.0.0/8,::1/128 reject", "not a list"),
        ("host ALL all all reject", "ambiguous"),
        ("host * all all reject", "write all"),
        ("host all 'eve' all reject", "double quotes"),
        ("host all /^(eve all reject", "not a regular expression"),
        ("host all /^eve{1,2} all reject", "in double quotes"),
        ("host all /(?x)eve all reject", "embedded options"),
        ('host all "eve all reject', "not closed"),
        ("host all \u201ceve\u201d all reject", r"U\+201C"),
        ("host all eve\u200b all reject", r"U\+200B"),
        ("host all eve ,bob all reject", "comma"),
        ("host all @missing all reject", "cannot be read"),
        ("host all @loop all reject", "nested too deeply"),
        ("host all all all peer", "only on a local line"),
        ("host all all all ident", "not a supported method"),
        ("host all all all cert", "only on a hostssl line"),
        ("hostssl all all all md5 map=people", 'no option "map"'),
        ("hostssl all all all md5 clientcert=1", "verify-ca or verify-full"),
        ("host all all all ldap ldapserver=a", "needs ldapbasedn"),
        ("host all all all ldap ldapbasedn=a", "needs ldapserver"),
        ("host all all all ldap ldapserver=a ldapprefix=b ldapbasedn=c", "cannot go with"),
        ("host all all all ldap ldapserver=a ldapprefix=b ldaptls=on", "0 or 1"),
        ("host all all all ldap ldapserver=a ldapbasedn=b ldapbindpasswd=my hunter2", "not name=value"),
        ("host all all all ldapbindpasswd=hunter2", "not a supported method"),
    ],
)
def test_a_bad_line_refuses_the_file_and_is_named(read, tmp_path, line, cause):
    (tmp_path / "loop").write_text("@loop @loop")
    with pytest.raises(ConfigError, match=f"hba:2: .*{cause}") as refused:
        read(f"# first\n{line}\nhost all all all trust\n")
    assert "hunter2" not in str(refused.value)


def test_a_file_without_rules_is_refused(read):
    with pytest.raises(ConfigError, match="has no rules"):
        read("# nothing yet\n")


def test_a_method_whose_library_is_missing_is_refused(read, monkeypatch):
    monkeypatch.setattr(hba, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"(?s)greenpool\[pam\].*greenpool\[ldap\]"):
        read(CLEAN)


def test_rules_that_the_settings_defeat_are_reported(tmp_path):
    files = {"pool_hba.conf": "hostssl all all all md5\nhost all +staff all md5\n"}
    warnings = "\n".join(make_config(tmp_path, files, enable_pool_hba=True).warnings)
    assert "pool_hba.conf:1: hostssl matches nobody" in warnings
    assert "pool_hba.conf:2: +role and samerole match nobody" in warnings
    latin = {"pool_hba.conf": "host all jos\xe9 all reject\n".encode("latin-1")}
    assert "hba.conf:1: a name is not UTF-8" in "".join(make_config(tmp_path, latin, enable_pool_hba=True).warnings)
    with pytest.raises(ConfigError, match="unless auth_user is set"):
        make_config(tmp_path, {"pool_hba.conf": "host all +banned all reject\n"}, enable_pool_hba=True)


def test_the_sample_file_admits_only_this_host():
    rules = read_hba(REPOSITORY / "etc" / "pool_hba.conf")
    assert [rule.kind for rule in rules] == ["local", "host", "host"]
    assert [rule.address.address for rule in rules[1:]] == [0x7F000001, 1]


def test_fuzzed_files_keep_every_rule_or_are_refused(read):
    rng = seeded()
    pieces = [b'"', b",", b"@", b"/", b" ", b"=", b"?", b"[", b":", b"%", b"\xc2\xa0", b"\xc2\xb2", b"9" * 5000]
    accepted = 0
    for _ in range(1500 * FUZZ_SCALE):
        content = mutate(rng, CLEAN.encode(), pieces)
        with suppress(ConfigError):
            rules = read(content)
            accepted += 1
            lines = [line for line in content.splitlines() if line.partition(b"#")[0].strip()]
            assert len(rules) == len(lines) or b"\\" in content or b"\x1a" in content, content
    assert accepted > 20

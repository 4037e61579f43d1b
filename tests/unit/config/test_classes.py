"""The classes of pools.conf."""

import re

import pytest

from greenpool.config import Paths, load
from greenpool.config.classes import NO_CLASSES, ServiceClass, class_of

CLASSES = """
[class default]
max_connections = 30
[Class: web]   # the shop
applications = shop, checkout*, "psql (admin)"
Users = 'ann, ben'
weight = 10
reserved_connections = 2
query_wait_timeout = 250ms
[shop]
pool_size = 40
query_timeout = 5
[class "nightly"]
databases = *_dw
rate = 0.5
query_timeout = 1h
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_classes_are_read_in_order_with_the_default_last(read, tmp_path, encoding):
    (tmp_path / "pools.conf").write_text(CLASSES, encoding, newline="\r\n")
    config = read("")
    web = ServiceClass(
        *("web", ("ann", "ben"), (), ("shop", "checkout*", "psql (admin)"), 10, 2),
        timeouts=(("query_wait_timeout", 0.25),),
    )
    nightly = ServiceClass("nightly", databases=("*_dw",), rate=0.5, timeouts=(("query_timeout", 3600),))
    assert (config.classes, config.warnings) == ((web, nightly, ServiceClass("default", max_connections=30)), ())
    options = web.override(config.pool_options("shop", "ann"))
    assert (options.size, options.query_timeout, options.query_wait_timeout) == (40, 5, 0.25)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("ann", "sales_dw", "checkout-7"), "web"),
        (("eve", "sales_dw", "shop"), "nightly"),
        (("ann", "sales_dwx", "Shop"), "default"),
        (("ben", "app", "psql (admin)"), "web"),
    ],
)
def test_the_first_class_whose_lists_all_match_wins(read, tmp_path, names, expected):
    (tmp_path / "pools.conf").write_text(CLASSES)
    assert class_of(read("").classes, *names).name == expected


def test_many_stars_match_and_fail_in_linear_time():
    starry = ServiceClass("starry", applications=("*a" * 25 + "*b",))
    assert starry.matches(None, None, "a" * 62 + "b") and not starry.matches(None, None, "a" * 63)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[class a]\nuser = ann", 'pools.conf:2: a class has no key "user"; did you mean users?'),
        ("[class a]\nusers = ann\npriority = 3", "pools.conf:3: .*did you mean weight?"),
        ("[class a]\nusers = ann\nweight = 0", 'pools.conf:3: weight: "0" is out of range'),
        ("[class a]\nusers = ann\nrate = 1,5", "pools.conf:3: rate: .*is not a number"),
        ("[class a]\nusers =", "pools.conf:2: users: is empty"),
        ("[class a]\nusers = ann\nUSERS = ben", "pools.conf:3: USERS: is given twice"),
        ("[class a]\napplications = c#app", "pools.conf:2: applications: has a #"),
        ("[class a]\nweight = 2", "pools.conf:1: .*lists no users"),
        ("[class Default]\nusers = ann", "pools.conf:1: .*cannot list users"),
        ("[class a b]\nusers = ann", "pools.conf:1: .*a class's name has"),
        ("[class a]\nusers = ann\n[CLASS A]\nusers = ben", "pools.conf:3: .*is defined twice"),
        ("[class a]\nusers = ann\nmax_connections = 1\nreserved_connections = 2", "is above max_connections"),
        ("[class a]\nusers = ann\n[[ben]]", "pools.conf:3: a class has no"),
        ("[app]\n[[class a]]", "pools.conf:2: a class stands in single brackets"),
        ("".join(f"[class c{n}]\nusers = u{n}\n" for n in range(33)), "pools.conf:65: .*at most 32 classes"),
    ],
)
def test_a_mistake_is_named_with_its_line(refusal, tmp_path, text, message):
    (tmp_path / "pools.conf").write_text(text)
    assert re.search(message, refusal(""))


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("[class a]\nusers = a*\n[class b]\nusers = ann\ndatabases = x", 'never matches, since the class "a"'),
        ("[class a]\nusers = ann ben", "separate names by commas"),
        ("[web]\nweight = 2", "belongs in a section such as [class web]"),
    ],
)
def test_what_is_likely_a_mistake_gets_a_warning(read, tmp_path, text, warning):
    (tmp_path / "pools.conf").write_text(text)
    (found,) = read("").warnings
    assert warning in found


def test_a_pgbouncer_ini_names_its_file_of_classes(tmp_path):
    ini, paths = "[databases]\n* = host=db1\n[pgbouncer]\nauth_type = any\n", Paths(tmp_path / "pgbouncer.ini")
    (tmp_path / "pools.conf").write_text("[class web]\napplications = shop")
    paths.config.write_text(ini.replace("db1", "db1 user=app"))
    assert load(paths).classes == NO_CLASSES
    paths.config.write_text(paths.config.read_text() + f"[greenpool]\npools_file = {tmp_path}/pools.conf\n")
    assert [each.name for each in load(paths).classes] == ["web", "default"]

"""Sets of PgBouncer's files as different sites write them, each with the clients that try it."""

import hashlib
import os
import pwd
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.support.pki import TLS_FILES

ME = pwd.getpwuid(os.geteuid()).pw_name
PASSWORDS = {"ann": "ann-pw", "bob": 'it\'s "bob"; #1', "mel": "mel-pw", "admin": "admin-pw", "guest": "guest-pw"}
USERS = f"""\
; only ann, bob and mel exist on the servers
"ann" "ann-pw"
"bob"\t"it's ""bob""; #1" "a third field"

"mel" "md5{hashlib.md5(b"mel-pwmel").hexdigest()}"
"admin" "admin-pw"
"guest" "an older one"
"guest" "guest-pw"
"""
GENERAL = "[pgbouncer]\n$listen\nauth_file = $dir/userlist.txt\nadmin_users = admin\n"


class Login(NamedTuple):
    database: str
    user: str
    lands: str | None  # "server database user", or None if the client is refused
    options: dict = {}  # noqa: RUF012  (for Client; "local" takes the Unix socket)


class Limit(NamedTuple):
    """These (database, user) pairs can all be in a transaction at once, and then the last one has to wait."""

    clients: list[tuple[str, str]]


@dataclass
class Site:
    ini: str
    logins: list[Login]
    files: dict[str, str] = field(default_factory=dict)
    limits: list[Limit] = field(default_factory=list)
    max_clients: int = 0
    in_folder: bool = False
    console: dict = field(default_factory=dict)  # how admin connects

    @property
    def all_files(self):
        return {"userlist.txt": USERS, **self.files, "pgbouncer.ini": self.ini}


WRONG = {"password": "wrong"}
LOCAL = {"local": True}
SHOP = "[databases]\nshop = host=127.0.0.1 port=$a\n"

SITES = {
    "defaults": Site(
        SHOP + GENERAL,
        [
            *(Login("shop", user, f"a shop {user}") for user in ("ann", "bob", "mel")),
            Login("shop", "ann", "a shop ann", LOCAL),
            Login("shop", "ann", None, WRONG),
            Login("shop", "postgres", None),
            Login("shop", "guest", None),
            Login("books", "ann", None),
        ],
        max_clients=100,
    ),
    "aliases on two servers": Site(
        "[databases]\n"
        "shop = host=127.0.0.1 port=$a\n"
        "shop_old = host=127.0.0.1 port=$b dbname=shop\n"
        "read-only.books = host=localhost port=$b dbname=books\n"
        "my_books = host=$a_socket port=$a dbname='books'\n"
        "books = host=127.0.0.1 port=$a dbname=postgres\n"
        "books = host=127.0.0.1 port=$b dbname=shop\n" + GENERAL,
        [
            Login("shop", "ann", "a shop ann"),
            Login("shop_old", "ann", "b shop ann"),
            Login("read-only.books", "bob", "b books bob"),
            Login("my_books", "mel", "a books mel"),
            Login("books", "ann", "b shop ann"),
            Login("SHOP", "ann", None),
        ],
    ),
    "fallback": Site(
        "[databases]\n* = host=127.0.0.1 port=$b pool_size=2\nshop = host=127.0.0.1 port=$a\n"
        + GENERAL
        + "pool_mode = transaction\ndefault_pool_size = 3\n",
        [Login("shop", "ann", "a shop ann"), Login("books", "ann", "b books ann"), Login("nothing", "ann", None)],
        limits=[Limit([("books", "ann")] * 3), Limit([("shop", "ann")] * 4)],
    ),
    "forced users": Site(
        "[databases]\n"
        "shop = host=127.0.0.1 port=$a user=app password='app''s pw' pool_size=2\n"
        "books = host=127.0.0.1 port=$b user=mel\n"
        "broken = host=127.0.0.1 port=$a dbname=books user=app password=wrong\n"
        + GENERAL
        + "pool_mode = transaction\n",
        [
            Login("shop", "guest", "a shop app"),
            Login("shop", "ann", "a shop app"),
            Login("shop", "guest", None, WRONG),
            Login("shop", "app", None, {"password": "app's pw"}),
            Login("books", "bob", "b books mel"),
            Login("broken", "ann", None),
        ],
        limits=[Limit([("shop", "ann"), ("shop", "guest"), ("shop", "bob")])],
    ),
    "session defaults": Site(
        "[databases]\n"
        "shop = host=127.0.0.1 port=$a timezone=Asia/Tokyo datestyle='SQL, DMY' client_encoding=LATIN1\n"
        "books = host=127.0.0.1 port=$a connect_query='SET work_mem = ''7MB''; SET search_path = x'\n"
        + GENERAL
        + "ignore_startup_parameters = extra_float_digits, search_path,options\n",
        [
            Login("shop", "ann", "a shop ann"),
            Login("shop", "ann", "a shop ann", {"TimeZone": "Europe/Oslo"}),
            Login("shop", "bob", "a shop bob", {"search_path": "y", "options": "-c work_mem=9MB"}),
            Login("books", "ann", "a books ann"),
        ],
    ),
    "includes": Site(
        "%include databases.ini\nbooks = host=127.0.0.1 port=$b\n"
        "[pgbouncer]\ndefault_pool_size = 1\nauth_file = userlist.txt\n%include $dir/general.ini\n",
        [Login("shop", "ann", "a shop ann"), Login("books", "ann", "b books ann")],
        {
            "databases.ini": SHOP,
            "general.ini": "[pgbouncer]\n$listen\nadmin_users = admin\n%include more.ini\n",
            "more.ini": "max_client_conn = 7\npidfile = pid\nlogfile = log",
        },
        max_clients=7,
        in_folder=True,
    ),
    "typed on Windows": Site(
        ";; comment\r\n  # another = one\r\n\r\n[databases]\r\n"
        "\tshop=host = 127.0.0.1   port= $a  dbname ='books'  \r\n;books = host=127.0.0.1 port=$a\r\n"
        "[pgbouncer] ; general\r\nlisten_addr=127.0.0.1 \r\nlisten_port\t=\t$port\r\nunix_socket_dir = $dir\r\n"
        "auth_file = $dir/userlist.txt\r\nadmin_users = someone ,  admin\r\npool_mode = TRANSACTION\r\n"
        "max_client_conn = 010\r\ndefault_pool_size = 0x2\r\nserver_idle_timeout = 1.5e2\r\n"
        "tcp_user_timeout = 12500\r\n"
        "server_connect_timeout = 2.5\r\nunix_socket_mode = 0770\r\nserver_reset_query = RESET ALL; UNLISTEN *",
        [Login("shop", "bob", "a books bob"), Login("books", "bob", None)],
        {"userlist.txt": USERS.replace("\n", "\r\n")},
        [Limit([("shop", "bob")] * 3)],
        max_clients=8,
    ),
    "auth_query": Site(
        "[databases]\nshop = host=127.0.0.1 port=$a auth_user=finder\nbooks = host=127.0.0.1 port=$b\n"
        "forced = host=127.0.0.1 port=$b dbname=shop auth_user=finder user=app password='app''s pw'\n"
        + GENERAL
        + "auth_query = SELECT usename, passwd FROM pg_shadow WHERE usename = $1 AND usename <> 'bob'\n",
        [
            Login("books", "mel", None),
            Login("shop", "mel", "a shop mel"),
            Login("shop", "ann", "a shop ann"),
            Login("shop", "mel", None, WRONG),
            Login("shop", "bob", None),
            Login("shop", "guest", None),
        ],
        {"userlist.txt": '"finder" "finder-pw"\n"admin" "admin-pw"\n'},
    ),
    "scram and TLS": Site(
        SHOP + GENERAL + "auth_type = scram-sha-256\nclient_tls_sslmode = require\nclient_tls_protocols = tlsv1.3\n"
        "client_tls_cert_file = $dir/server.crt\nclient_tls_key_file = $dir/server.key\n"
        "server_tls_sslmode = prefer\nserver_tls_ca_file = $dir/ca.crt\n",
        [
            Login("shop", "ann", "a shop ann", {"tls": True}),
            Login("shop", "bob", "a shop bob", {"tls": True}),
            Login("shop", "bob", "a shop bob", LOCAL),
            Login("shop", "bob", None),
            Login("shop", "mel", None, {"tls": True}),
        ],
        {**TLS_FILES, "userlist.txt": USERS.replace("ann-pw", "$ann_verifier")},
        console=LOCAL,
    ),
    "trust": Site(
        SHOP + GENERAL + "auth_type = trust\n",
        [
            Login("shop", "ann", "a shop ann", WRONG),
            Login("shop", "postgres", "a shop postgres"),
            Login("shop", "finder", None, {"password": "finder-pw"}),
        ],
        {"userlist.txt": USERS + '"postgres" ""\n'},
    ),
    "any": Site(
        SHOP + "books = host=127.0.0.1 port=$b user=bob password='it''s \"bob\"; #1'\n"
        "[pgbouncer]\n$listen\nauth_type = any\n",
        [Login("books", "anybody", "b books bob"), Login("shop", "postgres", None)],
    ),
    "hba": Site(
        "[databases]\n* = host=127.0.0.1 port=$a\n"
        "mine = host=127.0.0.1 port=$b dbname=shop user=ann password=ann-pw\n"
        + GENERAL
        + "auth_type = hba\nauth_hba_file = $dir/hba\n",
        [
            Login("mine", ME, "b shop ann", LOCAL),
            Login("mine", "bob", None, LOCAL),
            Login("mine", ME, None),
            Login("shop", "bob", None),
            Login("books", "bob", "a books bob", WRONG),
            Login("shop", "ann", "a shop ann"),
            Login("shop", "ann", None, WRONG),
            Login("shop", "ann", None, LOCAL),
            Login("shop", "mel", "a shop mel"),
            Login("postgres", "mel", None),
        ],
        {
            "hba": "# TYPE DATABASE USER\nlocal mine all peer\nhost shop bob 0.0.0.0/0 reject\n"
            'host "books" bob 127.0.0.1/32 trust\nhost all ann 127.0.0.0 255.0.0.0 scram-sha-256\n'
            "host shop,pgbouncer @people 127.0.0.1/32 md5\nhost all all 10.0.0.0/8 trust\n",
            "people": "mel\nadmin\n",
            "userlist.txt": USERS + f'"{ME}" ""\n',
        },
    ),
    "limits of users and databases": Site(
        "[databases]\n"
        "shop = host=127.0.0.1 port=$a max_db_connections=3 pool_mode=transaction\n"
        "books = host=127.0.0.1 port=$b pool_mode=transaction\n"
        "more = host=127.0.0.1 port=$b dbname=shop pool_mode=transaction\n"
        "single = host=127.0.0.1 port=$a dbname=books pool_mode=statement\n"
        "[users]\nmel = max_user_connections=2\nbob = pool_mode=session\n" + GENERAL + "default_pool_size = 2\n",
        [Login("single", "ann", "a books ann"), Login("single", "bob", "a books bob")],
        limits=[
            Limit([("shop", "ann"), ("shop", "ann"), ("shop", "bob"), ("shop", "bob")]),
            Limit([("books", "mel"), ("more", "mel"), ("books", "mel")]),
            Limit([("books", "bob")] * 3),
        ],
    ),
    "reserve pool and a host list": Site(
        "[databases]\nshop = host=127.0.0.1,localhost port=$a pool_size=2 reserve_pool=1 min_pool_size=1\n"
        "books = host=127.0.0.1 port=$b\n"
        + GENERAL
        + "auth_type = plain\npool_mode = transaction\nreserve_pool_timeout = 0.05\nmax_db_connections = 4\n",
        [Login("shop", "ann", "a shop ann"), Login("shop", "mel", "a shop mel"), Login("shop", "mel", None, WRONG)],
        limits=[Limit([("books", "ann")] * 5), Limit([("shop", "ann")] * 4)],
    ),
}

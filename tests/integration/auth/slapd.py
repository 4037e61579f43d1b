"""A throw-away OpenLDAP server."""

import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from types import SimpleNamespace

from greenpool.lab.servers import host as machine
from tests.support.pki import HOST

SLAPD = shutil.which("slapd") or shutil.which("slapd", path="/usr/sbin")

CONF = """\
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/inetorgperson.schema
modulepath /usr/lib/ldap
moduleload back_mdb
allow bind_anon_dn
TLSCertificateFile {folder}/host.crt
TLSCertificateKeyFile {folder}/host.key
database mdb
dbnosync
suffix "dc=example"
directory {folder}
access to attrs=userPassword by anonymous auth
access to attrs=mail by users read
access to * by * read
"""
PEOPLE = {
    "uid=sam,ou=people": "directory-pw",
    "uid=pat,ou=people": "pat-pw",
    "uid=mel,ou=people": "directory-pw",
    "uid=mel": "directory-pw",
    "uid=reader": "reader-pw",
}


def _entries():
    yield "dn: dc=example\nobjectClass: domain\ndc: example\n"
    yield "dn: ou=people,dc=example\nobjectClass: organizationalUnit\nou: people\n"
    for name, password in PEOPLE.items():
        uid = name.split(",")[0].removeprefix("uid=")
        attributes = f"uid: {uid}\ncn: {uid}\nsn: {uid}\nmail: {uid}@example.com\nuserPassword: {password}\n"
        yield f"dn: {name},dc=example\nobjectClass: inetOrgPerson\n{attributes}"


def _listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@contextmanager
def directory(folder):
    for name, text in (("conf", CONF.format(folder=folder)), ("host.crt", HOST.cert), ("host.key", HOST.key)):
        (folder / name).write_text(text)
    subprocess.run([SLAPD, "-T", "add", "-f", folder / "conf"], input="\n".join(_entries()), text=True, check=True)
    ports = SimpleNamespace(plain=machine.free_port(), tls=machine.free_port())
    urls = f"ldap://127.0.0.1:{ports.plain} ldaps://127.0.0.1:{ports.tls}"
    command = [*machine.launcher(death_signal="KILL"), SLAPD, "-d", "0", "-f", folder / "conf", "-h", urls]
    with subprocess.Popen(command) as process:
        try:
            machine.wait_until(lambda: _listens(ports.plain) and _listens(ports.tls), "slapd to listen")
            yield ports
        finally:
            process.kill()

"""greenpool and PgBouncer set up alike, in the ways in which sites run them."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from bench.contenders import Contender, Greenpool, PgBouncer
from bench.rig import Rig
from greenpool.lab.servers.postgres import run

_PASSWORD = "bench"
_VERIFIER = (
    "SCRAM-SHA-256$4096:Z3JlZW5wb29sIGJlbmNoLg=="
    "$PiCg1PptnHSWFa8VL0EbBUtse6QAdJxvqrq6tQ5hcXI=:IXqU4QTEVOcx2HgH3K8jcPBcSqMb3iPXfZPf1NZENmM="
)


class Site(NamedTuple):
    tls: bool = False  # to the clients
    scram: bool = False
    pool_mode: str = "transaction"
    verifier: bool = False  # the proxy's file has a SCRAM verifier, rather than the password

    @property
    def words(self) -> str:
        """For the end of a load's name."""
        parts = {"TLS": self.tls, "SCRAM": self.scram, "stored verifier": self.verifier}
        parts["session mode"] = self.pool_mode == "session"
        return "".join(f", {word}" for word, applies in parts.items() if applies)

    @property
    def connection(self) -> str:
        return f"sslmode={'require' if self.tls else 'disable'} password={_PASSWORD}"

    @property
    def secret(self) -> str:
        return _VERIFIER if self.verifier else _PASSWORD


PLAIN, SECURE = Site(), Site(tls=True, scram=True)


def contenders(rig: Rig, site: Site) -> dict[str, Contender]:
    if site == PLAIN:
        return rig.usual("greenpool", "PgBouncer")
    return {"greenpool": greenpool(rig, site), "PgBouncer": _pgbouncer(rig, site)}


def greenpool(rig: Rig, site: Site, **parameters: object) -> Greenpool:
    if site.tls:
        key, certificate = _key_pair(rig)
        parameters |= {"ssl": True, "ssl_key": key, "ssl_cert": certificate}
    proxy = rig.greenpool((), pool_mode=site.pool_mode, enable_pool_hba=site.scram, **parameters)
    if site.scram:
        rule = "host all all 127.0.0.1/32 scram-sha-256\n"
        proxy.files = {"pool_hba.conf": rule, "pool_passwd": f"postgres:{site.secret}\n"}
    return proxy


def _pgbouncer(rig: Rig, site: Site) -> PgBouncer:
    """Its files are put where the server's account can read them, since it may run as that."""
    settings: dict[str, object] = {"pool_mode": site.pool_mode}
    if site.tls:
        key, certificate = (rig.primary.write(path.name, path.read_text()) for path in _key_pair(rig))
        settings |= {"client_tls_sslmode": "allow", "client_tls_key_file": key, "client_tls_cert_file": certificate}
    if site.scram:
        users = rig.primary.write("userlist.txt", f'"postgres" "{site.secret}"\n')
        settings |= {"auth_type": "scram-sha-256", "auth_file": users}
    return PgBouncer(rig.primary, **settings)


def _key_pair(rig: Rig) -> tuple[Path, Path]:
    directory = rig.stack.enter_context(tempfile.TemporaryDirectory())
    key, certificate = Path(directory, "server.key"), Path(directory, "server.crt")
    request = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    run([*request, "-subj", "/CN=localhost", "-keyout", key, "-out", certificate])
    return key, certificate

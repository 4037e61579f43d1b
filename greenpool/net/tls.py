"""TLS toward the HTTP services that greenpool asks: etcd and Patroni."""

import ssl
from pathlib import Path


def client_context(ca_cert: Path | None = None, cert: Path | None = None, key: Path | None = None) -> ssl.SSLContext:
    """Verifies the chain and the host name, by the system's authorities unless one is given. Raises OSError."""
    context = ssl.create_default_context(cafile=ca_cert)
    # From Python 3.13 on, the default also demands the extensions of RFC 5280, such as a CA's key usage. libpq, etcd
    # and curl do not, and `openssl req -x509` leaves them out.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if cert:
        context.load_cert_chain(cert, key, password="")
    return context

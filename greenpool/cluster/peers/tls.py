"""TLS 1.3 between instances, where each side proves that it has wd_authkey.

Every instance derives the same Ed25519 key from the secret, makes a certificate authority and a certificate with it,
and trusts that authority alone. So no certificate has to be handed out or renewed.
"""

import os
import ssl
from datetime import datetime
from functools import lru_cache

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

_AUTHORITY, _INSTANCE = "CN=greenpool fleet", "CN=greenpool instance"


@lru_cache(maxsize=2)
def context_for(secret: bytes, server_side: bool) -> ssl.SSLContext:
    key = Ed25519PrivateKey.from_private_bytes(HKDF(SHA256(), 32, salt=None, info=b"greenpool fleet").derive(secret))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server_side else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=_certificate(key, _AUTHORITY).decode())
    with open(os.memfd_create("fleet key"), "wb", buffering=0) as file:  # ssl reads a key only from a path
        file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + _certificate(key, _INSTANCE))
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context


def _certificate(key: Ed25519PrivateKey, subject: str) -> bytes:
    """It is valid at any time, so that a wrong clock parts no instances."""
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string(_AUTHORITY),
        subject_name=x509.Name.from_rfc4514_string(subject),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime(1969, 1, 1),
        not_valid_after=datetime(9999, 1, 1),
    ).add_extension(x509.BasicConstraints(ca=subject == _AUTHORITY, path_length=None), critical=True)
    return builder.sign(key, None).public_bytes(Encoding.PEM)

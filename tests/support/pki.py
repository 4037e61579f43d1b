"""A throw-away certificate authority."""

import datetime
import ipaddress
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

PEM = serialization.Encoding.PEM
DAY = datetime.timedelta(days=1)


class Pair(NamedTuple):
    certificate: x509.Certificate
    private: object

    @property
    def cert(self):
        return self.certificate.public_bytes(PEM).decode()

    @property
    def der(self):
        return self.certificate.public_bytes(serialization.Encoding.DER)

    @property
    def key(self):
        return self.locked_key(None)

    def locked_key(self, passphrase):
        lock = serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
        return self.private.private_bytes(PEM, serialization.PrivateFormat.PKCS8, lock).decode()


def _name(text):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _now():
    return datetime.datetime.now(datetime.UTC)


class Authority:
    def __init__(self, name="test authority"):
        self._name, self._key = _name(name), ec.generate_private_key(ec.SECP256R1())
        self.cert = self._sign(name, self._key, x509.BasicConstraints(True, None), hashes.SHA256()).cert

    def issue(self, name="localhost", address="127.0.0.1", digest=None, use_rsa=False):
        names = x509.SubjectAlternativeName([x509.DNSName(name), x509.IPAddress(ipaddress.ip_address(address))])
        key = rsa.generate_private_key(65537, 2048) if use_rsa else ec.generate_private_key(ec.SECP256R1())
        return self._sign(name, key, names, digest or hashes.SHA256())

    def _sign(self, name, key, extension, digest):
        builder = x509.CertificateBuilder(
            self._name, _name(name), key.public_key(), x509.random_serial_number(), None, None
        )
        builder = builder.not_valid_before(_now() - DAY).not_valid_after(_now() + DAY).add_extension(extension, False)
        return Pair(builder.sign(self._key, digest), key)

    def revoking(self, *pairs):
        """A revocation list."""
        builder = x509.CertificateRevocationListBuilder().issuer_name(self._name)
        builder = builder.last_update(_now() - DAY).next_update(_now() + DAY)
        for pair in pairs:
            entry = x509.RevokedCertificateBuilder().serial_number(pair.certificate.serial_number)
            builder = builder.add_revoked_certificate(entry.revocation_date(_now() - DAY).build())
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM).decode()


AUTHORITY = Authority()
HOST = AUTHORITY.issue()
# What a proxy needs to offer TLS.
TLS_FILES = {"server.crt": HOST.cert, "server.key": HOST.key, "ca.crt": AUTHORITY.cert}
TLS = {"ssl": True, "ssl_cert": "server.crt", "ssl_key": "server.key"}

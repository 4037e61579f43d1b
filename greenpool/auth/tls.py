"""TLS towards clients and towards servers."""

import functools
import hashlib
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from gevent.ssl import SSLContext

from greenpool.config import Config, ConfigError, Settings
from greenpool.config.certificates import Certificates, backend_ssl_mode, read_certificates
from greenpool.native.memfd import memfd_create
from greenpool.net.stream import Stream

ALPN = "postgresql"

_VERSIONS = {"tlsv1.2": ssl.TLSVersion.TLSv1_2, "tlsv1.3": ssl.TLSVersion.TLSv1_3}
_ATTRIBUTES = {  # OpenSSL's names for those that the RFC leaves as numbers, or spells otherwise
    "1.2.840.113549.1.9.1": "emailAddress",
    "2.5.4.4": "SN",
    "2.5.4.5": "serialNumber",
    "2.5.4.9": "street",
    "2.5.4.12": "title",
    "2.5.4.17": "postalCode",
    "2.5.4.42": "GN",
}
_PEM_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


class ClientTls:
    """What we show to clients. Raises ConfigError if the files are of no use."""

    def __init__(self, config: Config) -> None:
        settings, certificates = config.settings, _certificates(config)
        if not (settings.ssl_cert and settings.ssl_key):
            raise ConfigError("ssl is on, so ssl_cert and ssl_key must be set; for servers alone, use backend_ssl_mode")
        self.context = context = _context(ssl.PROTOCOL_TLS_SERVER, settings.ssl_min_protocol_version)
        _load_pair(context, settings, certificates, "ssl_cert", "ssl_key")
        if _load_authorities(context, settings, certificates):
            context.verify_mode = ssl.CERT_OPTIONAL  # pool_hba.conf says who needs a certificate
        elif settings.client_ssl_mode == "verify-ca":
            raise ConfigError("client_ssl_mode is verify-ca, so ssl_ca_cert must be set")
        _load_revocations(context, settings, certificates, "ssl_crl_file")
        _choose_ciphers(context, settings, certificates)
        # A resumed session would skip the check of the client's certificate against today's revocations.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        pem = _PEM_CERTIFICATE.search(certificates.files["ssl_cert"])
        self.binding = end_point_hash(ssl.PEM_cert_to_DER_cert(pem[0].decode())) if pem else None

    def accept(self, stream: Stream) -> ssl.SSLObject:
        stream.channel_binding = self.binding
        return stream.start_tls(self.context)


class ServerTls:
    """What we demand of servers. Raises ConfigError if the files are of no use."""

    def __init__(self, config: Config) -> None:
        settings, certificates = config.settings, _certificates(config)
        mode = backend_ssl_mode(settings)
        self.required = mode != "prefer"
        oldest = settings.backend_ssl_min_protocol_version.replace("same", settings.ssl_min_protocol_version)
        self.context = context = _context(ssl.PROTOCOL_TLS_CLIENT, oldest)
        if settings.backend_ssl_ciphers:
            with _blaming(f"backend_ssl_ciphers: cannot use {settings.backend_ssl_ciphers!r}"):
                context.set_ciphers(settings.backend_ssl_ciphers)
        context.check_hostname = mode == "verify-full"
        if not self._trust(settings, certificates):
            context.verify_mode = ssl.CERT_NONE
        _load_revocations(context, settings, certificates, "backend_ssl_crl_file")
        if bool(settings.backend_ssl_cert) != bool(settings.backend_ssl_key):
            raise ConfigError("backend_ssl_cert and backend_ssl_key go together; set both or neither")
        if settings.backend_ssl_cert:
            _load_pair(context, settings, certificates, "backend_ssl_cert", "backend_ssl_key")

    def _trust(self, settings: Settings, certificates: Certificates) -> bool:
        """Loads the authorities for servers' certificates. False if these go unchecked."""
        mode = settings.backend_ssl_mode
        if settings.backend_ssl_ca_cert:
            with _as_file(settings, certificates, "backend_ssl_ca_cert") as path:
                self.context.load_verify_locations(path)
            return True
        if mode in ("prefer", "require"):
            return False
        if _load_authorities(self.context, settings, certificates):
            return True
        if mode == "verify-ca":  # a public authority vouches for anybody's server, so only the name would protect
            raise ConfigError("backend_ssl_mode is verify-ca, so backend_ssl_ca_cert or ssl_ca_cert must be set")
        if mode == "verify-full":
            self.context.load_default_certs()
        return mode == "verify-full"

    def connect(self, stream: Stream, host: str) -> None:
        certificate = stream.start_tls(self.context, host).getpeercert(binary_form=True)
        stream.channel_binding = end_point_hash(certificate) if certificate else None


_for_servers: list[tuple[Config, ServerTls]] = []


def server_tls(config: Config) -> ServerTls | None:
    """Made once for each configuration, so a reload brings new certificates."""
    if backend_ssl_mode(config.settings) == "disable":
        return None
    if not _for_servers or _for_servers[0][0] is not config:
        _for_servers[:] = [(config, ServerTls(config))]
    return _for_servers[0][1]


def validate(config: Config) -> None:
    """Raises ConfigError unless both sides' TLS can be set up."""
    if config.settings.ssl:
        ClientTls(config)
    server_tls(config)


@functools.lru_cache(maxsize=256)
def end_point_hash(certificate: bytes) -> bytes | None:
    """RFC 5929's tls-server-end-point. None if the signature names no hash, as with Ed25519."""
    from cryptography import exceptions, x509  # large, and needed only with TLS

    try:
        algorithm = x509.load_der_x509_certificate(certificate).signature_hash_algorithm
    except (ValueError, exceptions.UnsupportedAlgorithm, x509.InvalidVersion):
        return None
    if algorithm is None:
        return None
    name = "sha256" if algorithm.name in ("md5", "sha1") else algorithm.name.replace("-", "_")
    return hashlib.new(name, certificate).digest()


def common_names(stream: Stream) -> list[str] | None:
    """Of the client's verified certificate; None if it showed none."""
    certificate = stream.sock.ssl.getpeercert() if stream.tls else None
    if not certificate:
        return None
    return [value for part in certificate.get("subject", ()) for name, value in part if name == "commonName"]


def distinguished_name(stream: Stream) -> str:
    """The subject of the client's certificate, as PostgreSQL spells it: by RFC 2253, with all but ASCII escaped."""
    from cryptography import x509

    subject = x509.load_der_x509_certificate(stream.sock.ssl.getpeercert(True)).subject
    text = subject.rfc4514_string({x509.ObjectIdentifier(oid): name for oid, name in _ATTRIBUTES.items()})
    return "".join(chr(byte) if 32 <= byte < 127 else f"\\{byte:02X}" for byte in text.encode())


def describe_failure(error: Exception) -> str:
    """OpenSSL's reason, without its source lines."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"certificate verify failed: {error.verify_message}"
    if isinstance(error, ssl.SSLError):
        reason = getattr(error, "reason", None)
        return reason.replace("_", " ").lower() if reason else re.sub(r" \(_ssl.c:\d+\)", "", str(error.args[-1]))
    return str(error)


def _certificates(config: Config) -> Certificates:
    return config.certificates or read_certificates(config.settings)


def _context(protocol: ssl._SSLMethod, oldest: str) -> ssl.SSLContext:
    context = SSLContext(protocol)
    context.minimum_version = _VERSIONS[oldest]
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.set_alpn_protocols([ALPN])
    return context


def _choose_ciphers(context: ssl.SSLContext, settings: Settings, certificates: Certificates) -> None:
    if settings.ssl_ciphers:
        with _blaming(f"ssl_ciphers: cannot use {settings.ssl_ciphers!r}"):
            context.set_ciphers(settings.ssl_ciphers)
    if not settings.ssl_prefer_server_ciphers:
        context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
    if settings.ssl_ecdh_curve:
        with _blaming("ssl_ecdh_curve"):
            context.set_ecdh_curve(settings.ssl_ecdh_curve)
    if settings.ssl_dh_params_file:
        with _as_file(settings, certificates, "ssl_dh_params_file") as path:
            context.load_dh_params(path)


def _load_pair(context: ssl.SSLContext, settings: Settings, certificates: Certificates, cert: str, key: str) -> None:
    paths = f"{getattr(settings, cert)} and {getattr(settings, key)}"
    with (
        _as_file(settings, certificates, cert) as cert_path,
        _as_file(settings, certificates, key) as key_path,
        _blaming(f"{cert} and {key}: {paths} are not a PEM certificate and its key, or the passphrase is wrong"),
    ):
        context.load_cert_chain(cert_path, key_path, lambda: certificates.passphrase)


def _load_authorities(context: ssl.SSLContext, settings: Settings, certificates: Certificates) -> bool:
    if settings.ssl_ca_cert:
        with _as_file(settings, certificates, "ssl_ca_cert") as path:
            context.load_verify_locations(path)
    if folder := settings.ssl_ca_cert_dir:
        if not os.path.isdir(folder):
            raise ConfigError(f"ssl_ca_cert_dir: {folder} is not a folder")
        context.load_verify_locations(capath=folder)
    return bool(settings.ssl_ca_cert or folder)


def _load_revocations(context: ssl.SSLContext, settings: Settings, certificates: Certificates, name: str) -> None:
    if not getattr(settings, name):
        return
    if context.verify_mode == ssl.CERT_NONE:
        raise ConfigError(f"{name} is set, but no authority is trusted whose certificates it could revoke")
    if b"-----BEGIN X509 CRL-----" not in certificates.files[name]:
        raise ConfigError(f"{name}: {getattr(settings, name)} holds no revocation list in PEM form")
    with _as_file(settings, certificates, name) as path:
        context.load_verify_locations(path)
    context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN


@contextmanager
def _as_file(settings: Settings, certificates: Certificates, name: str) -> Iterator[str]:
    """The ssl module loads keys only by path. This one leads to memory, so the key never reaches a disk."""
    with open(memfd_create(name), "wb") as file, _blaming(f"{name}: cannot use {getattr(settings, name)}"):
        file.write(certificates.files[name])
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}"


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise ConfigError(f"{what}: {describe_failure(error)}") from None

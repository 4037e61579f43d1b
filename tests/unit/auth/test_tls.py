import hashlib
import re
import subprocess

import pytest

from greenpool.auth.tls import end_point_hash, validate
from greenpool.config import ConfigError
from tests.support.logins import make_config
from tests.support.pki import AUTHORITY, HOST, TLS, TLS_FILES


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"ssl_key": ""}, "ssl_cert and ssl_key must be set"),
        ({"ssl_key": "absent"}, "ssl_key: cannot read"),
        ({"ssl_key": "other.key"}, "mismatch"),
        ({"ssl_cert": "junk"}, "not a PEM certificate"),
        ({"ssl_key": "locked.key"}, "set ssl_passphrase_command"),
        ({"ssl_key": "locked.key", "ssl_passphrase_command": "echo hunter2"}, "passphrase is wrong"),
        ({"ssl_key": "locked.key", "ssl_passphrase_command": "exit 3"}, "status 3"),
        ({"ssl_ca_cert": "junk"}, "ssl_ca_cert: cannot use"),
        ({"ssl_ca_cert_dir": "junk"}, "not a folder"),
        ({"ssl_ca_cert": "ca.crt", "ssl_crl_file": "ca.crt"}, "no revocation list"),
        ({"ssl_crl_file": "junk"}, "no authority is trusted"),
        ({"ssl_ciphers": "NONSENSE"}, "ssl_ciphers"),
        ({"ssl_ecdh_curve": "square"}, "ssl_ecdh_curve"),
        ({"ssl_dh_params_file": "junk"}, "ssl_dh_params_file"),
        ({"backend_ssl_mode": "verify-ca"}, "ssl_ca_cert must be set"),
        ({"backend_ssl_cert": "server.crt"}, "set both or neither"),
    ],
)
def test_unusable_settings_are_named(tmp_path, parameters, cause):
    files = {"junk": "junk", "other.key": AUTHORITY.issue().key, "locked.key": HOST.locked_key(b"sesame")}
    with pytest.raises(ConfigError, match=re.escape(cause)) as refused:
        validate(make_config(tmp_path, TLS_FILES | files, **TLS | parameters))
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ("rsa:1024 -sha1", "sha256"),
        ("rsa:1024 -sha384", "sha384"),
        ("ec -pkeyopt ec_paramgen_curve:P-256 -sha512", "sha512"),
        ("ed25519", None),
    ],
)
def test_channel_binding_uses_the_hash_of_the_certificates_signature(tmp_path, options, name):
    request = ["openssl", "req", "-x509", "-nodes", "-subj", "/CN=a", "-outform", "DER", "-keyout", tmp_path / "key"]
    certificate = subprocess.check_output([*request, "-newkey", *options.split()])
    assert end_point_hash(certificate) == (name and hashlib.new(name, certificate).digest())
    assert end_point_hash(certificate[:-9]) is None

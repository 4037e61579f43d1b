"""Two things that Python's ssl module does not offer, asked of the OpenSSL that it is linked with."""

import _ssl
import ssl
from ctypes import CDLL, byref, c_char_p, c_int, c_long, c_void_p

_SET_GROUPS_LIST = 92  # SSL_CTX_set1_groups_list is a macro for SSL_CTX_ctrl with this command

_openssl = CDLL(getattr(_ssl, "__file__", None))
_openssl.d2i_X509.restype, _openssl.OBJ_nid2ln.restype = c_void_p, c_char_p


def set_groups(context: ssl.SSLContext, names: str) -> bool:
    """Limits the groups in which keys are agreed on. False, with nothing changed, if OpenSSL does not know one.

    The ssl module takes one curve, which costs a round trip with each client that has guessed another. Or it allows
    all groups, and a stranger could then choose one that takes a worker many times as long.
    """
    handle = c_void_p.from_address(id(context) + object.__basicsize__)  # the context's first field
    known = _openssl.SSL_CTX_ctrl(handle, _SET_GROUPS_LIST, c_long(0), names.encode(errors="replace"))
    _openssl.ERR_clear_error()  # or the ssl module would report this as the cause of its next failure
    return bool(known)


def signature_hash(certificate: bytes) -> str | None:
    """The name of the hash in a DER certificate's signature. The cryptography package would take 7 MB to tell."""
    parsed, digest = c_void_p(_openssl.d2i_X509(None, byref(c_char_p(certificate)), c_long(len(certificate)))), c_int()
    if parsed:
        _openssl.X509_get_signature_info(parsed, byref(digest), None, None, None)
        _openssl.X509_free(parsed)
    _openssl.ERR_clear_error()
    return str(_openssl.OBJ_nid2ln(digest).decode()) if digest else None

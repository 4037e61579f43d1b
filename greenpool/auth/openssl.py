"""Limits the groups in which TLS agrees on keys to a list. Python's ssl module takes one curve, or allows them all.

One curve costs a round trip with each client that has guessed another. All would let a stranger choose a group that
takes a worker many times as long.
"""

import _ssl
import ctypes
import ssl

_SET_GROUPS_LIST = 92  # SSL_CTX_set1_groups_list is a macro for SSL_CTX_ctrl with this command

_openssl = ctypes.CDLL(getattr(_ssl, "__file__", None))  # the one that Python is linked with
_openssl.SSL_CTX_ctrl.argtypes = ctypes.c_void_p, ctypes.c_int, ctypes.c_long, ctypes.c_char_p


def set_groups(context: ssl.SSLContext, names: str) -> bool:
    """Colons separate the names. False, with nothing changed, if OpenSSL does not know one."""
    handle = ctypes.c_void_p.from_address(id(context) + object.__basicsize__)  # the context's first field
    known = _openssl.SSL_CTX_ctrl(handle, _SET_GROUPS_LIST, 0, names.encode(errors="replace"))
    _openssl.ERR_clear_error()  # or the ssl module would report this as the cause of its next failure
    return bool(known)

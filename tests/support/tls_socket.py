"""TLS for the raw client."""

import ssl
import threading

from tests.support.pki import AUTHORITY

_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_CONTEXT.load_verify_locations(cadata=AUTHORITY.cert)


class TlsSocket:
    """Unlike ssl.SSLSocket, one thread may send while another receives, and poll() tells whether there is input."""

    def __init__(self, sock, host):
        self._sock, self._lock = sock, threading.Lock()
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = _CONTEXT.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        while True:
            try:
                self._tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                sock.sendall(self._outgoing.read())
                if not (data := sock.recv(1 << 16)):
                    raise ConnectionError("the connection closed during the TLS handshake") from None
                self._incoming.write(data)
        sock.sendall(self._outgoing.read())

    def __getattr__(self, name):
        return getattr(self._sock, name)

    def sendall(self, data):
        with self._lock:
            self._tls.write(data)
            records = self._outgoing.read()
        self._sock.sendall(records)

    send = sendall

    def recv(self, size):
        """All that the next records hold, which may be more than `size`."""
        plain = bytearray()
        while not plain and (records := self._sock.recv(size)):
            with self._lock:
                self._incoming.write(records)
                try:
                    while part := self._tls.read(1 << 14):
                        plain += part
                except ssl.SSLWantReadError:
                    continue
                except ssl.SSLZeroReturnError:
                    pass
                break
        return bytes(plain)

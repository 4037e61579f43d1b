"""etcd's v3 API through its JSON gateway, with several endpoints, TLS and a login.

etcd3gw makes the requests. It knows one endpoint and no login, Debian 12's ignores its own timeout, and its watcher
tells of neither a compaction nor a broken stream, so those four are done here.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import gevent
from etcd3gw.client import Etcd3Client
from etcd3gw.exceptions import Etcd3Exception
from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH
from urllib3.util.ssl_ import create_urllib3_context

from greenpool.config import Config
from greenpool.config.table.fleet import split_place
from greenpool.errors import UserError
from greenpool.net.tls import allow_plain_certificates

Request = dict[str, Any]

_LOGIN_TIMEOUT = 5.0  # etcd checks a password with bcrypt
_STALE_TOKEN = ("invalid auth token", "revision of auth store is old", "user name is empty")
_NO_LOGINS = "authentication is not enabled"
_NO_SUCH_LEASE = "requested lease not found"
_COMMON_NAME = "CommonName of client sending a request against gateway"
_COMMON_NAME_CAUSE = (
    "with logins turned on, it refuses a client certificate that has a common name. Give wd_etcd_cert a certificate "
    "whose subject has no CN, and log in by wd_etcd_user and wd_etcd_password"
)


class EtcdError(UserError):
    """A write that ends so may have been applied, or may be applied yet."""


@dataclass(frozen=True, slots=True)
class Entry:
    value: bytes
    revision: int  # of its last change
    lease: int


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Every key under the prefix, by the rest of its name, as of a moment between the request and the reply."""

    revision: int
    entries: dict[str, Entry]


class _TlsAdapter(HTTPAdapter):
    """urllib3 loads the session's CA and certificate into this context for each connection."""

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        context = allow_plain_certificates(create_urllib3_context())
        super().init_poolmanager(*arguments, **options, ssl_context=context)


class Etcd:
    """A request goes to one endpoint, and after a failure the next request goes to the next."""

    def __init__(self, config: Config, timeout: float) -> None:
        self._timeout = timeout
        self._prefix = config.settings.wd_etcd_prefix.rstrip("/").encode("utf-8", "surrogateescape") + b"/"
        self._range = {"key": _encode(self._prefix), "range_end": _encode(self._prefix[:-1] + b"0")}  # "/" + 1
        self._clients: list[Etcd3Client] = []
        self._current = 0
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.close()
        self._config, self._token = config, ""
        self._clients = [self._client_for(url) for url in config.settings.wd_etcd_endpoints]
        self._current %= len(self._clients)

    def _client_for(self, url: str) -> Etcd3Client:
        settings, (host, port) = self._config.settings, split_place(url, 0)
        files = (settings.wd_etcd_ca_cert, settings.wd_etcd_key, settings.wd_etcd_cert)
        authority, key, certificate = (str(path) if path else None for path in files)
        authority = authority or DEFAULT_CA_BUNDLE_PATH  # some releases of requests load none into a given context
        client = Etcd3Client(host, port, url.partition(":")[0], authority, key, certificate, api_path="/v3/")
        client.session.mount("https://", _TlsAdapter())
        client.session.trust_env = False  # or http_proxy and .netrc would have a say
        client.session.max_redirects = 0
        return client

    def close(self) -> None:
        for client in self._clients:
            client.session.close()

    @property
    def endpoint(self) -> str:
        return self._config.settings.wd_etcd_endpoints[self._current]

    # Keys

    def read(self) -> Snapshot:
        """Linearizable: a member that is cut off from etcd's majority gives no answer."""
        with self._talking():
            return self._snapshot(self._post("kv/range", self._range))

    def transact(self, conditions: Sequence[Request], changes: Sequence[Request]) -> tuple[bool, Snapshot]:
        """Whether the conditions held and the changes were made, and the keys as they were right afterwards."""
        read = {"request_range": self._range}
        with self._talking():
            reply = self._post("kv/txn", {"compare": conditions, "success": [*changes, read], "failure": [read]})
            return bool(reply.get("succeeded")), self._snapshot(reply["responses"][-1]["response_range"])

    def unchanged(self, key: str, revision: int) -> Request:
        """The revision of a key that does not exist is 0."""
        return {"key": self._key(key), "target": "MOD", "result": "EQUAL", "mod_revision": revision}

    def put(self, key: str, value: bytes, lease: int = 0) -> Request:
        return {"request_put": {"key": self._key(key), "value": _encode(value), "lease": str(lease)}}

    def delete(self, key: str) -> Request:
        return {"request_delete_range": {"key": self._key(key)}}

    def _key(self, name: str) -> str:
        return _encode(self._prefix + name.encode())

    def _snapshot(self, reply: Any) -> Snapshot:
        """The gateway leaves out whatever is empty, false or 0, and writes 64-bit numbers as strings."""
        entries = {
            b64decode(pair["key"]).removeprefix(self._prefix).decode(errors="replace"): Entry(
                b64decode(pair.get("value", "")), int(pair["mod_revision"]), int(pair.get("lease", 0))
            )
            for pair in reply.get("kvs", ())
        }
        return Snapshot(int(reply["header"]["revision"]), entries)

    # Leases

    def grant(self, seconds: int) -> tuple[int, int]:
        """The lease, and its length, which is etcd's minimum if we asked for less."""
        with self._talking():
            reply = self._post("lease/grant", {"TTL": seconds})
            return int(reply["ID"]), int(reply["TTL"])

    def renew(self, lease: int) -> bool:
        """False if it has run out, which etcd tells by a reply without a TTL."""
        with self._talking():
            return int(self._post("lease/keepalive", {"ID": str(lease)})["result"].get("TTL", 0)) > 0

    @staticmethod
    def lost_its_lease(error: EtcdError) -> bool:
        return _NO_SUCH_LEASE in str(error)

    # Watching

    def watch(self, after: int) -> Iterator[int]:
        """The revision of each change after that one. Raises EtcdError when the stream ends or is refused.

        A stream may also stay open and say nothing, so a watch can only hasten a read, never replace it.
        """
        client = self._clients[self._current]
        request: Request = {"create_request": {**self._range, "start_revision": after + 1}}
        with _translated(self.endpoint, None):
            stream = client.session.post(client.get_url("watch"), json=request, headers=self._headers(), stream=True)
            with closing(stream):
                for line in filter(None, stream.iter_lines()):
                    result = _checked(json.loads(line))["result"]
                    if result.get("canceled"):
                        compacted = int(result.get("compact_revision", 0)) and "its start has been compacted"
                        raise Etcd3Exception(f"the watch was cancelled: {compacted or result.get('cancel_reason')}")
                    yield from (int(event["kv"]["mod_revision"]) for event in result.get("events", ()))
            raise Etcd3Exception("the watch has ended")

    # Requests

    @contextmanager
    def _talking(self) -> Iterator[None]:
        current = self._current
        try:
            if self._config.settings.wd_etcd_user and not self._token:
                with _translated(self.endpoint, _LOGIN_TIMEOUT):
                    self._log_in()
            with _translated(self.endpoint, self._timeout):
                yield
        except EtcdError as error:
            if any(sign in str(error) for sign in _STALE_TOKEN):
                self._token = ""
            elif not self.lost_its_lease(error):
                self._current = (current + 1) % len(self._clients)
            raise

    def _log_in(self) -> None:
        settings = self._config.settings
        secret = self._config.passwords.decode(settings.wd_etcd_password)
        if secret.password is None:
            raise EtcdError(f"wd_etcd_password cannot be used: {secret.problem or 'etcd needs more than a hash'}")
        login = {"name": settings.wd_etcd_user, "password": secret.password.decode(errors="replace")}
        try:
            self._token = str(self._post("auth/authenticate", login)["token"])
        except Etcd3Exception as error:
            if _NO_LOGINS not in str(error.detail_text):
                raise
            self._token = _NO_LOGINS  # so that the login can be set here first, and turned on in etcd afterwards

    def _headers(self) -> dict[str, str]:
        return {} if self._token in ("", _NO_LOGINS) else {"Authorization": self._token}

    def _post(self, path: str, request: Request) -> Any:
        client = self._clients[self._current]
        return _checked(client.post(client.get_url(path), json=request, headers=self._headers()))


def _encode(data: bytes) -> str:
    return b64encode(data).decode()


def _checked(reply: Any) -> Any:
    """An error in a stream comes with the status 200."""
    if "error" in reply:
        raise Etcd3Exception(json.dumps(reply))
    return reply


@contextmanager
def _translated(endpoint: str, timeout: float | None) -> Iterator[None]:
    timer = gevent.Timeout(timeout)
    try:
        with timer:
            yield
    except gevent.Timeout as error:
        if error is not timer:
            raise
        raise EtcdError(f"etcd at {endpoint} gave no answer within {timeout:g} s") from None
    except (Etcd3Exception, OSError) as error:  # the errors of requests are OSErrors
        raise EtcdError(f"etcd at {endpoint}: {_cause(error)}") from None
    except (ValueError, KeyError, TypeError, AttributeError, IndexError):
        raise EtcdError(f"{endpoint} does not answer as etcd 3.4 and later do") from None


def _cause(error: BaseException) -> str:
    """etcd's own words, or the system's from under the layers of requests and urllib3."""
    root = error
    while deeper := root.__cause__ or root.__context__:
        root = deeper
    if isinstance(root, OSError) and root.strerror:
        return root.strerror
    text = str(getattr(root, "detail_text", None) or root)
    if _COMMON_NAME in text:
        return _COMMON_NAME_CAUSE
    try:
        said = json.loads(text)
        return str((said["error"] if isinstance(said.get("error"), dict) else said)["message"])
    except (ValueError, KeyError, AttributeError):
        return " ".join(text.split())[:200]

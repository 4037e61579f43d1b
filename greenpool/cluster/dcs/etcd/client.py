"""etcd's v3 API through its JSON gateway, with several endpoints, TLS and a login."""

import http.client
import json
import select
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import gevent

from greenpool.config import Config, Settings
from greenpool.config.table.fleet import split_place
from greenpool.errors import UserError
from greenpool.net.tls import client_context

Request = dict[str, Any]

_MAX_ERROR = 4096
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
class KeyValue:
    value: bytes
    revision: int  # of its last change
    lease: int


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Every key under the prefix, by the rest of its name, as of a moment between the request and the reply."""

    revision: int
    entries: dict[str, KeyValue]


class _Refused(Exception):
    """etcd's own words."""


class _HttpConnection(http.client.HTTPConnection):
    """To one endpoint. It opens itself when needed, and reads the certificates each time, so they can be renewed."""

    def __init__(self, url: str, settings: Settings) -> None:
        super().__init__(*split_place(url, 0))
        self._secure, self._settings = url.startswith("https:"), settings

    def connect(self) -> None:
        super().connect()
        if self._secure:
            settings = self._settings
            context = client_context(settings.wd_etcd_ca_cert, settings.wd_etcd_cert, settings.wd_etcd_key)
            self.sock = context.wrap_socket(self.sock, server_hostname=self.host)

    def _was_dropped(self) -> bool:
        """Between requests, only the end of the connection makes it readable."""
        poll = select.poll()
        poll.register(self.sock, select.POLLIN)
        return bool(poll.poll(0))

    def post(self, path: str, request: Request, token: str) -> http.client.HTTPResponse:
        if self.sock and self._was_dropped():
            self.close()
        login = {} if token in ("", _NO_LOGINS) else {"Authorization": token}
        self.request("POST", f"/v3/{path}", json.dumps(request).encode(), {"Content-Type": "application/json", **login})
        response = self.getresponse()
        if response.status != 200:
            with response:
                raise _Refused(_message(response.read(_MAX_ERROR)) or f"the status is {response.status}")
        return response


class EtcdClient:
    """A request goes to one endpoint, and after a failure the next request goes to the next."""

    def __init__(self, config: Config, timeout: float) -> None:
        self._timeout = timeout
        self._prefix = config.settings.wd_etcd_prefix.rstrip("/").encode("utf-8", "surrogateescape") + b"/"
        self._range = {"key": _encode(self._prefix), "range_end": _encode(self._prefix[:-1] + b"0")}  # "/" + 1
        self._config, self._current, self._token = config, 0, ""
        self._connection = self._connect()

    def configure(self, config: Config) -> None:
        self._config, self._token = config, ""
        self._switch_to(self._current)

    def _switch_to(self, number: int) -> None:
        self.close()
        self._current = number % len(self._config.settings.wd_etcd_endpoints)
        self._connection = self._connect()

    def _connect(self) -> _HttpConnection:
        return _HttpConnection(self.endpoint, self._config.settings)

    def close(self) -> None:
        self._connection.close()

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
            b64decode(pair["key"]).removeprefix(self._prefix).decode(errors="replace"): KeyValue(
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
        request: Request = {"create_request": {**self._range, "start_revision": after + 1}}
        with _translated(self.endpoint, None), closing(self._connect()) as connection:
            with connection.post("watch", request, self._token) as stream:
                for line in filter(bytes.strip, stream):
                    result = _parse(line)["result"]
                    if result.get("canceled"):
                        compacted = int(result.get("compact_revision", 0)) and "its start has been compacted"
                        raise _Refused(f"the watch was cancelled: {compacted or result.get('cancel_reason')}")
                    yield from (int(event["kv"]["mod_revision"]) for event in result.get("events", ()))
            raise _Refused("the watch has ended")

    # Requests

    @contextmanager
    def _talking(self) -> Iterator[None]:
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
                self._switch_to(self._current + 1)
            raise

    def _log_in(self) -> None:
        settings = self._config.settings
        secret = self._config.passwords.decode(settings.wd_etcd_password)
        if secret.password is None:
            raise EtcdError(f"wd_etcd_password cannot be used: {secret.problem or 'etcd needs more than a hash'}")
        login = {"name": settings.wd_etcd_user, "password": secret.password.decode(errors="replace")}
        try:
            self._token = str(self._post("auth/authenticate", login)["token"])
        except _Refused as error:
            if _NO_LOGINS not in str(error):
                raise
            self._token = _NO_LOGINS  # so that the login can be set here first, and turned on in etcd afterwards

    def _post(self, path: str, request: Request) -> Any:
        try:
            with self._connection.post(path, request, self._token) as response:
                return _parse(response.read())
        except BaseException:  # a timeout too: its late reply must not be taken for that of the next request
            self.close()
            raise


def _encode(data: bytes) -> str:
    return b64encode(data).decode()


def _parse(body: bytes) -> Any:
    """An error in a stream comes with the status 200."""
    if "error" in (reply := json.loads(body)):
        raise _Refused(_message(body))
    return reply


def _message(body: bytes) -> str:
    text = body.decode(errors="replace")
    if _COMMON_NAME in text:
        return _COMMON_NAME_CAUSE
    try:
        said = json.loads(text)
        return str((said["error"] if isinstance(said.get("error"), dict) else said)["message"])
    except (ValueError, KeyError, AttributeError):
        return " ".join(text.split())[:200]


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
    except (_Refused, OSError) as error:
        raise EtcdError(f"etcd at {endpoint}: {getattr(error, 'strerror', None) or error}") from None
    except http.client.IncompleteRead:
        raise EtcdError(f"etcd at {endpoint}: the connection was closed in the middle of a reply") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, http.client.HTTPException):
        raise EtcdError(f"{endpoint} does not answer as etcd 3.4 and later do") from None

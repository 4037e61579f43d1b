"""Who may look, and who may act."""

import base64
import ipaddress
import logging
import os
import time
from urllib.parse import urlsplit

from greenpool.admin.http.bodies import LOGIN, read_object, require_fields
from greenpool.admin.http.messages import HttpError, Request, Response, data, text
from greenpool.admin.http.tokens import SignInTokens
from greenpool.admin.pcp import frames
from greenpool.admin.pcp.logins import read_logins
from greenpool.cluster.context import ClusterContext
from greenpool.config import ConfigError

log = logging.getLogger(__name__)

PAUSE_SECONDS = 1.0  # after a wrong password, before the same address may try another
WRONG_LOGIN = "the user name or the password does not match pcp.conf"
_TOKEN = "Greenpool-Token"
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="greenpool", charset="UTF-8"'}


class Access:
    def __init__(self, cluster: ClusterContext) -> None:
        self._cluster = cluster
        self._paused: dict[str, float] = {}
        self._tokens = SignInTokens()

    def require_reader(self, request: Request, may_log_in: bool = False) -> str | None:
        """Returns the user, if the request has a login.

        Where none is needed, Basic authentication counts only with `may_log_in`: it may be meant for a reverse proxy.
        """
        self._require_our_name(request)
        if self._cluster.settings.http_login != "all" and not (may_log_in and request.header("Authorization")):
            return self.token_holder(request)
        scheme, _, encoded = request.header("Authorization").partition(" ")
        try:
            user, colon, password = base64.b64decode(encoded).decode(errors="surrogateescape").partition(":")
        except ValueError:
            colon = ""
        if scheme.lower() != "basic" or not colon or not self.accepts(request, user, password):
            raise HttpError(401, "log in as a user of pcp.conf", _CHALLENGE)
        return user

    def sign_in(self, request: Request) -> Response:
        self.require_own_page(request)
        require_fields(body := read_object(request), LOGIN)
        if not self.accepts(request, body["user"], body["password"]):
            raise HttpError(403, WRONG_LOGIN)
        return data({"token": self._tokens.issue(body["user"], frames.stored_form(body["password"]), time.monotonic())})

    def sign_out(self, request: Request) -> Response:
        self.require_own_page(request)
        self._tokens.revoke(request.header(_TOKEN))
        return text(200, "signed out")

    def token_holder(self, request: Request) -> str | None:
        if (found := self._tokens.find(request.header(_TOKEN), time.monotonic())) is None:
            return None
        try:
            logins = read_logins(self._cluster.config.paths.pcp)
        except ConfigError:
            return None
        return found.user if (found.user, found.stored_password) in logins.entries else None

    def require_own_page(self, request: Request) -> None:
        """Refuse what a browser sends on another site's behalf. Other programs send neither header."""
        self._require_our_name(request)
        origin, site = request.header("Origin"), request.header("Sec-Fetch-Site")
        # The newer header is right even behind a reverse proxy that rewrites Host, but only secure pages send it.
        if site != "same-origin" and (site or (origin and origin.partition("://")[2] != request.header("Host"))):
            raise HttpError(403, "requests from other sites are refused")

    def accepts(self, request: Request, user: str, password: str) -> bool:
        now = time.monotonic()
        self._paused = {peer: until for peer, until in self._paused.items() if until > now}
        if request.peer in self._paused:
            raise HttpError(429, "a login from this address has just failed; wait a second", {"Retry-After": "1"})
        salt = os.urandom(4)
        try:
            response = frames.response(frames.stored_form(password), user, salt)
            if read_logins(self._cluster.config.paths.pcp).accept(user, response, salt):
                return True
        except ConfigError as error:
            log.warning("%s", error)
        except UnicodeError:  # JSON can spell what no file holds
            pass
        self._paused[request.peer] = now + PAUSE_SECONDS
        log.warning('HTTP connection from %s: authentication failed for user "%s"', request.peer, user[:64])
        self._cluster.events.failed_login("the status page", request.peer)
        return False

    def _require_our_name(self, request: Request) -> None:
        """A site can point its own name at 127.0.0.1, and would then read this port through its visitor's browser."""
        if not ipaddress.ip_address(request.local_address).is_loopback:
            return
        settings = self._cluster.settings
        try:
            name = urlsplit(f"//{request.header('Host')}").hostname or "localhost"
        except ValueError:
            raise HttpError(400, "the Host header is not a host and a port") from None
        known = ("localhost", os.uname().nodename, *settings.http_listen_addresses, *settings.http_host_names)
        if name.removesuffix(".") not in map(str.lower, known) and not _is_address(name):
            raise HttpError(403, "this host name is not known here: use localhost, or add the name to http_host_names")


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True

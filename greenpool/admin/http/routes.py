"""Which path gives what."""

from collections.abc import Callable
from functools import partial
from importlib import resources
from pathlib import PurePath

from greenpool.admin import activity
from greenpool.admin.http import actions, metrics, overview
from greenpool.admin.http.access import Access
from greenpool.admin.http.cards import Cards
from greenpool.admin.http.health import Health
from greenpool.admin.http.messages import HttpError, Request, Response, data
from greenpool.admin.http.monitor import Monitor
from greenpool.cluster.entry_clusters import EntryClusters
from greenpool.cluster.manager import Manager
from greenpool.cluster.monitor.write_check import WriteCheck

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class HttpRoutes:
    def __init__(self, manager: Manager, others: EntryClusters, writes: WriteCheck) -> None:
        self._manager, cluster = manager, manager.cluster
        self._access = Access(cluster)
        self.monitor = Monitor(cluster)
        cards = Cards(cluster)
        self.health = Health(cluster, writes)
        self._open: dict[str, Callable[[], Response]] = {
            f"/health{suffix}": partial(self.health.answer, suffix) for suffix in self.health.checks
        } | {"/health/primary": self.health.answer_for_writes}
        # Each is given the user who has logged in, if any.
        self._guarded: dict[str, Callable[[str | None], Response]] = {
            "/metrics": lambda _: metrics.render(cluster, others, self.monitor, self.health),
            "/api/status": lambda user: data(overview.describe(cluster, self.monitor, cards, self.health, user)),
            "/api/activity": lambda user: data(activity.describe(self.monitor.activity(), user is not None)),
        }
        self._posted: dict[str, Callable[[Request], Response]] = {
            "/api/actions": self._act,
            "/api/sign-in": self._access.sign_in,
            "/api/sign-out": self._access.sign_out,
        }
        # Read now: an upgrade replaces the files while this version still runs.
        self._page = _read_page()

    def answer(self, request: Request) -> Response:
        if request.path in self._posted:
            _require_method(request, "POST")
            return self._posted[request.path](request)
        if request.path in self._open:
            _require_method(request, "GET", "HEAD", "OPTIONS")  # the last is HAProxy's default for a check
            return self._open[request.path]()
        if request.path not in self._guarded and request.path not in self._page:
            raise HttpError(404, "there is no such page; there are /, /metrics, /health, /api/status and /api/activity")
        _require_method(request, "GET", "HEAD")
        user = self._access.require_reader(request, may_log_in=request.path == "/api/activity")
        return self._page.get(request.path) or self._guarded[request.path](user)

    def _act(self, request: Request) -> Response:
        answer = actions.perform(request, self._manager, self._access)
        self.monitor.expire()
        return answer


def _require_method(request: Request, *allowed: str) -> None:
    if request.method not in allowed:
        raise HttpError(405, f"this path takes {', '.join(allowed)}", {"Allow": ", ".join(allowed)})


def _read_page() -> dict[str, Response]:
    files = {
        f"/{file.name}": Response(200, file.read_bytes(), f"{_TYPES[suffix]}; charset=utf-8")
        for file in resources.files("greenpool.admin.http").joinpath("page").iterdir()
        if (suffix := PurePath(file.name).suffix) in _TYPES
    }
    return files | {"/": files["/index.html"]}

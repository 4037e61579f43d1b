"""Serves the real page with whatever status and answers a test wants."""

import json
import queue
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from greenpool.admin.activity import Activity, Entry, describe
from greenpool.admin.http.messages import _HEADERS, data, text
from greenpool.admin.http.routes import _read_page


def entry(number, state="active", **more):
    known = {"user": "app", "database": "postgres", "address": "10.0.0.7:51234", "state_seconds": 30.0, "node": 0}
    return Entry(str(number), "default", state=state, **known | more)


def locked(number, *blockers, **more):
    wait = {"wait": "lock", "waits_for": "a row lock", "wait_seconds": 12.0, "blocked_by": list(map(str, blockers))}
    return entry(number, **wait | more)


class StandIn(ThreadingHTTPServer):
    def __init__(self, status):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.files = f"http://127.0.0.1:{self.server_port}/", _read_page()
        self.status = status  # None makes it hang up
        self.orders, self.answers = queue.Queue(), queue.Queue()
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def __exit__(self, *_):
        self.answers.put(text(500, "the test is over"))
        self.shutdown()
        self.server_close()

    def show_activity(self, *entries, problems=()):
        self.status["activity"] = describe(Activity(list(entries), list(problems)), with_text=True)

    def answer(self, status, sentence):
        """Returns the order that it answers."""
        order = self.orders.get(timeout=60)
        self.answers.put(text(status, sentence))
        return order


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/api/status":
            self._send(self.server.files[self.path])
        elif self.server.status is not None:
            self._send(data(self.server.status))

    def do_POST(self):
        self.server.orders.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self._send(self.server.answers.get())

    def _send(self, response):
        with suppress(OSError):
            self.send_response(response.status)
            for name, value in (_HEADERS | {"Content-Type": response.content_type}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.body)

    def log_message(self, *_):
        pass

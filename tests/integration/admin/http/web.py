import http.client
import json
from contextlib import closing
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from greenpool.admin.pcp.frames import stored_form

USER, PASSWORD = "ann", "sésame:1"
PCP_CONF = f"{USER}:{stored_form(PASSWORD)}\n"


class Answer(NamedTuple):
    status: int
    text: str
    headers: http.client.HTTPMessage


class Web:
    def __init__(self, instance):
        self.instance, self.port = instance, instance.parameters["http_port"]
        self.url = f"http://127.0.0.1:{self.port}/"

    def ask(self, path, method="GET", body=None, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body, {name.replace("_", "-"): text for name, text in headers.items()})
            response = connection.getresponse()
            return Answer(response.status, response.read().decode(), response.headers)

    def post(self, path, body, **headers):
        return self.ask(path, "POST", json.dumps(body), Content_Type="application/json", **headers)

    def status(self):
        return json.loads(self.ask("/api/status").text)

    def states(self):
        return [node["status"] for node in self.status()["cluster"]["nodes"]]

    def act(self, action, node, headers=None, **changes):
        order = {"action": action, "node": node, "user": USER, "password": PASSWORD}
        order = {**order, "confirm_epoch": self.status()["cluster"]["epoch"], **changes}
        headers = {"Content_Type": "application/json", **(headers or {})}
        return self.ask("/api/actions", "POST", json.dumps(order), **headers)

    def families(self):
        return list(text_string_to_metric_families(self.ask("/metrics").text))

    def metric(self, name, **labels):
        """The sum of the samples that have these labels; None if there is none."""
        samples = [sample for family in self.families() for sample in family.samples]
        chosen = [s.value for s in samples if s.name == f"greenpool_{name}" and labels.items() <= s.labels.items()]
        return sum(chosen) if chosen else None

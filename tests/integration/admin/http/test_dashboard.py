"""The shipped dashboard and alert rules ask only for metrics, labels and label values that greenpool serves."""

import json
import re
from collections import defaultdict

import pytest
import yaml

from tests.support import REPOSITORY, free_port, wait_until

OF_PROMETHEUS = {"instance", "job"}  # the labels that a scrape adds
SELECTOR = re.compile(r"\b(greenpool_\w+|up)\b(?:\{([^}]*)\})?")
MATCHER = re.compile(r'(\w+)(=~|!~|!=|=)"([^"]*)"')
GROUPING = re.compile(r"\b(?:by|on|without|ignoring) ?\(([^)]*)\)|label_values\(.*, (\w+)\)")
IN_TEXT = re.compile(r"\$labels\.(\w+)|\{\{(\w+)\}\}")
DASHBOARD = json.loads((REPOSITORY / "etc/grafana.json").read_text())


def queries():
    """Each expression, with the text that its labels are put into."""
    for group in yaml.safe_load((REPOSITORY / "etc/alerts.yml").read_text())["groups"]:
        yield from ((rule["expr"], " ".join(rule["annotations"].values())) for rule in group["rules"])
    yield from ((each["query"], "") for each in DASHBOARD["templating"]["list"] if each["type"] == "query")
    for panel in DASHBOARD["panels"]:
        yield from ((target["expr"], target.get("legendFormat", "")) for target in panel.get("targets", ()))


def mistakes(expression, text, served):
    """`served` has the values of each label of each metric."""
    selectors, labels = SELECTOR.findall(expression), set(OF_PROMETHEUS)
    if not selectors:
        yield "no metric"
    for metric, matchers in selectors:
        if metric not in served:
            yield metric
            continue
        labels |= served[metric].keys()
        for label, operator, value in MATCHER.findall(matchers):
            values = served[metric].get(label)
            if label not in OF_PROMETHEUS and (values is None or (operator in ("=", "!=") and value not in values)):
                yield f"{metric}{{{label}={value}}}"
    grouped = {label for found in GROUPING.findall(expression) for label in re.findall(r"\w+", " ".join(found))}
    yield from sorted(grouped - labels)
    if re.match(r"\w+ by ", expression):  # no other label is left for the text
        labels &= grouped
    yield from sorted({"".join(found) for found in IN_TEXT.findall(text)} - labels)


@pytest.mark.parametrize(
    ("expression", "text", "mistake"),
    [
        ("greenpool_b > 0", "", "greenpool_b"),
        ('greenpool_a{stat="on"}', "", "greenpool_a{stat=on}"),
        ('greenpool_a{state="off"}', "", "greenpool_a{state=off}"),
        ("sum by (user) (greenpool_a)", "", "user"),
        ("sum by (instance) (greenpool_a)", "{{state}}", "state"),
        ("greenpool_a", "{{ $labels.node }}", "node"),
    ],
)
def test_the_check_finds_mistakes(expression, text, mistake):
    assert list(mistakes(expression, text, {"greenpool_a": {"state": {"on"}}})) == [mistake]


def test_every_metric_and_label_is_served(serve, connect, cluster):
    member = {"hostname0": "127.0.0.1", "wd_port0": free_port(), "pgpool_port0": 9999, "wd_authkey": "key"}
    watchdog = {"use_watchdog": True, "wd_ipc_socket_dir": ".", "wd_heartbeat_deadtime": 5, **member}
    ports = ",".join(str(server.port) for server in cluster.servers)
    pools = f"[other]\nhost = localhost,localhost\nport = {ports}\ndbname = postgres\n"
    files = {"pgpool_node_id": "0", "pools.conf": pools}
    web = serve(files=files, pool_mode="transaction", sr_check_period=1, **watchdog)
    wait_until(lambda: web.metric("watchdog_leader") == 1, "the only member to lead")
    for database in ("postgres", "other"):
        connect(web.instance, database).query("LISTEN news")

    found = {}

    def all_are_served():
        served = defaultdict(lambda: defaultdict(set), {"up": {}})
        for sample in (sample for family in web.families() for sample in family.samples):
            labels = served[sample.name]
            for label, value in sample.labels.items():
                labels[label].add(value)
        found.clear()
        found.update({query: wrong for query, text in queries() if (wrong := list(mistakes(query, text, served)))})
        return not found

    try:
        wait_until(all_are_served, "the metrics")  # some appear only after a check of the nodes
    finally:
        assert found == {}


def test_the_panels_do_not_overlap():
    places = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = [(at["x"] + x, at["y"] + y) for at in places for x in range(at["w"]) for y in range(at["h"])]
    assert len(cells) == len(set(cells))
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(places)

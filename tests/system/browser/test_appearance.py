"""Charts, wording, contrast and narrow screens."""

import pytest

from tests.system.browser.browser import resize
from tests.system.browser.page import Page
from tests.system.browser.stand_in import entry, locked

LEFT, HOME = "\ue012", "\ue011"
_TEXT_NODES = """
const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), nodes = [];
for (let node; (node = walker.nextNode()); ) {
  if (node.data.trim() && node.parentElement.checkVisibility()) nodes.push(node);
}
"""
# By WCAG 2's formula. A canvas turns any notation of a colour into numbers.
FAINT_TEXTS = (
    _TEXT_NODES
    + """
const canvas = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
function pixel(colour) {
  canvas.clearRect(0, 0, 1, 1); canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1);
  return [...canvas.getImageData(0, 0, 1, 1).data];
}
const linear = (value) => (value <= 10 ? value / 255 / 12.92 : ((value / 255 + 0.055) / 1.055) ** 2.4);
const luminance = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
function behind(element) {
  const colour = pixel(getComputedStyle(element).backgroundColor);
  return colour[3] ? colour : behind(element.parentElement);
}
return nodes.filter(({ parentElement: element }) => {
  const [a, b] = [pixel(getComputedStyle(element).color), behind(element)].map(luminance);
  return Math.max(a / b, b / a) < 4.5;
}).map((node) => node.data);
"""
)
BROKEN_WORDS = (
    _TEXT_NODES
    + r"""
return nodes.flatMap((node) => [...node.data.matchAll(/\w{2,24}/g)].filter((word) => {
  const range = new Range();
  range.setStart(node, word.index); range.setEnd(node, word.index + word[0].length);
  return new Set([...range.getClientRects()].map((box) => box.top)).size > 1;
}).map((word) => word[0]));
"""
)


def history(status, **series):
    length = len(next(iter(series.values())))
    status["history"] = [
        {"time": status["time"] - 2 * (length - at), **{key: values[at] for key, values in series.items()}}
        for at in range(length)
    ]


@pytest.fixture
def troubled(stand_in):
    status = stand_in.status
    waits_for = "a connection to node 0 (default_pool_size allows 2)"
    stand_in.show_activity(
        entry(
            1076203411, "idle in transaction", application="billing_reconciliation", statement="SELECT ? FROM invoices"
        ),
        locked(1076203412, 1076203411),
        entry(1076203413, "waiting", wait="pool", waits_for=waits_for, wait_seconds=5.0, blocked_by=["1076203412"]),
        entry(1076203414),
    )
    nodes = [{"node": 0, "servers_active": 2, "servers_idle": 0, "waiting": 7}]
    nodes.append({"node": 1, "servers_active": 0, "servers_idle": 8, "waiting": 0})
    status["pools"][0] |= {"database": "customer_accounts", "waiting": 7, "nodes": nodes}
    status["cluster"]["events"] += [
        {"time": status["time"], "level": level, "text": text}
        for level, text in (
            ("warning", "default_pool_size is low"),
            ("error", "it is 94371840 bytes behind; run `greenpool attach 1`"),
        )
    ]
    history(status, queries=[5, 9], transactions=[1, 2], waiting=[0, 7])
    return stand_in


def test_a_burst_does_not_flatten_the_rest_and_past_values_can_be_read(browser, stand_in):
    history(
        stand_in.status,
        queries=[40_000] * 10 + [200] * 20,
        query_ms=[10_200] * 29 + [None],
        longest_query_ms=[0] * 29 + [4000],
    )
    page = Page(browser, stand_in)
    traffic, times = ".chart:nth-child(1)", ".chart:nth-child(4)"
    last_height = 100 - float(
        page.find(f"{traffic} .line.series0").get_dom_attribute("d").split(",")[-1].removesuffix("h0")
    )
    assert last_height > 20 and "logarithmic" in page.text(traffic) and "logarithmic" not in page.text(times)
    assert page.texts(f"{times} .legend b") == ["\N{EN DASH}", "\N{EN DASH}", "4 s"]
    page.find(f"{traffic} svg").send_keys(HOME)
    assert (page.text(f"{traffic} .legend b"), page.text(f"{times} .legend b")) == ("40K", "10 s")
    assert page.text(f"{traffic} .title div").startswith("at ")
    page.find(f"{times} svg").click()  # in its middle
    assert (page.text(f"{traffic} .legend b"), page.text(f"{times} .legend b")) == ("200", "10 s")


def test_the_servers_words_are_made_readable_and_pools_are_counted_by_node(browser, troubled):
    page = Page(browser, troubled)
    assert page.texts("#events li span")[:2] == [
        "It is 90 MB behind; run greenpool attach 1",
        "default_pool_size is low",
    ]
    assert page.texts("#events code") == ["greenpool attach 1"]
    assert [page.texts(f"#pools td:nth-child({column}) > div") for column in (3, 5, 6)] == [
        ["0", "1"],
        ["0", "8"],
        ["7", "0"],
    ]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_enough_contrast(browser, troubled, healthy_status, scheme):
    browser.execute_cdp_cmd(
        "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
    )
    page = Page(browser, troubled)
    page.press("end", "#activity")
    assert browser.execute_script(FAINT_TEXTS) == []
    troubled.status = healthy_status
    page.await_text("#verdict", "All is well")
    assert browser.execute_script(FAINT_TEXTS) == []


def test_no_word_is_broken_on_a_phone(browser, troubled):
    page = Page(browser, troubled)
    resize(browser, 360, 800)
    page.press("switchover", "#node1")
    assert browser.execute_script(BROKEN_WORDS) == [] and page.fits(360)

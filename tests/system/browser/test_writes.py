from tests.integration.admin.http.test_writes import ONE
from tests.support import wait_until
from tests.support.marks import long
from tests.system.browser.browser import open_browser


@long
def test_the_page_gives_the_reason_and_the_next_step(serve, make_cluster):
    cluster = make_cluster(0)
    cluster.primary.configure(synchronous_standby_names="absent")
    web = serve(cluster, **ONE)
    with open_browser() as browser:
        browser.get(web.url)
        wait_until(lambda: "its commits wait" in browser.find_element("id", "verdict").text, "the verdict")
        assert "Start or repair the synchronous standby" in browser.find_element("id", "verdict").text

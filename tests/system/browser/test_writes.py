from tests.integration.admin.http.test_writes import ONE
from tests.support.marks import long
from tests.system.browser.page import Page


@long
def test_the_page_gives_the_reason_and_the_next_step(browser, serve, make_cluster):
    cluster = make_cluster(0)
    cluster.primary.configure(synchronous_standby_names="absent")
    web = serve(cluster, **ONE)
    page = Page(browser, web)
    page.await_text("#verdict", "its commits wait")
    assert "Start or repair the synchronous standby" in page.text("#verdict")

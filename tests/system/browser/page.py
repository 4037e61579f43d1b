from tests.integration.admin.http.web import PASSWORD, USER
from tests.support import wait_until
from tests.system.browser.browser import resize

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"


class Page:
    def __init__(self, browser, server):
        self.browser, self.url = browser, server.url
        resize(browser, 1280, 800)
        browser.get(server.url)
        wait_until(lambda: self.text("#verdict"), "the first status")

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(each => each.textContent)"
        return self.browser.execute_script(script, selector)

    def text(self, selector):
        return next(iter(self.texts(selector)), "")

    def count(self, selector):
        return len(self.texts(selector))

    def until(self, condition, what):
        """Has the page ask for the status, as it does when its tab is shown, rather than wait for its next turn."""

        def holds():
            return condition() or self.browser.execute_script("document.dispatchEvent(new Event('visibilitychange'))")

        try:
            wait_until(holds, what)
        except Exception as error:
            error.add_note(f"The first line: {self.text('#verdict')}\nScript errors: {self.errors()}")
            raise

    def await_text(self, selector, text):
        self.until(lambda: text in self.text(selector), f"{text!r} in {selector}")

    def press(self, action, within="body"):
        """Clicks on an element that a refresh may move."""
        element = self.find(f"{within} [data-action={action}]")
        self.browser.execute_script("arguments[0].focus(); arguments[0].click()", element)

    def confirm(self, password=PASSWORD):
        script = "const form = document.forms.order; form.user.value = arguments[0]; form.password.value = arguments[1]"
        self.browser.execute_script(script, USER, password)
        self.find("#confirm").click()

    def is_focused(self, selector):
        return self.browser.execute_script("return document.activeElement.matches(arguments[0])", selector)

    def fits(self, width):
        resize(self.browser, width, 800)
        return self.browser.execute_script("return document.documentElement.scrollWidth") <= width

    def errors(self):
        """Of scripts and of the content security policy. A request that is refused is none."""
        log = self.browser.get_log("browser")
        return [entry for entry in log if self.url in entry["message"] and entry["source"] != "network"]

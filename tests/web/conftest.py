import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright
from support.harness import wait_until

DESKTOP, PHONE = {"width": 1360, "height": 850}, {"width": 390, "height": 800}
_PATIENCE_MS = 40_000
_FLAGS = [
    "--disable-background-networking",
    "--disable-gpu",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE *.localhost, EXCLUDE 127.0.0.1",
]


class Tab:
    """A Playwright page with its own cookies, which collects every error that the browser reports."""

    def __init__(self, browser):
        self.errors, self._excused = [], ()
        self.page = browser.new_context(viewport=DESKTOP, reduced_motion="reduce").new_page()
        self.page.context.set_default_timeout(_PATIENCE_MS)
        self.page.on("console", self._note)
        self.page.on("pageerror", self.errors.append)
        self.page.on("dialog", lambda box: box.accept() if box.type == "confirm" else self.errors.append(box.message))

    def __getattr__(self, name):
        return getattr(self.page, name)

    def _note(self, message):
        if message.type == "error" and not any(excuse in message.text for excuse in self._excused):
            self.errors.append(f"{message.text} ({message.location['url']})")

    @contextmanager
    def excusing(self, *excuses):
        self._excused = excuses
        yield
        self.evaluate("0")  # the console's messages arrive before this answer
        self._excused = ()

    def button(self, name):
        return self.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.get_by_role("link", name=name, exact=True)

    def follow(self, name):
        self.shows(self.link(name)).click()
        self.wait_for_load_state()

    def shows(self, locator):
        """Playwright's own waiting soon slows to two looks a second."""
        found = locator.filter(visible=True).first
        wait_until(found.is_visible, _PATIENCE_MS / 1000)
        return found

    def sees(self, text):
        self.shows(self.get_by_text(text))

    def sign_in(self, link):
        self.goto(link)
        self.wait_for_url(lambda url: "/login" not in url)
        return self

    def fits(self):
        for size in (PHONE, DESKTOP):
            self.set_viewport_size(size)
            assert self.evaluate("document.documentElement.scrollWidth") <= size["width"], self.url


# Not for the session: while Playwright runs, its event loop makes asyncio.run fail in the process's other tests.
@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "These tests need chromium, chromium-browser or google-chrome on the PATH."
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_FLAGS) as running:
        yield running


@pytest.fixture
def new_tab(browser):
    """Ask for it after the server, so that its pages close first."""
    tabs = []
    yield lambda: tabs.append(Tab(browser)) or tabs[-1]
    for tab in tabs:
        tab.context.close()
    assert [error for tab in tabs for error in tab.errors] == []


@pytest.fixture
def tab(server, new_tab):
    return new_tab().sign_in(server.link())

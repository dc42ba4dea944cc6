import contextlib

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.fleet.dashboard.pages import DESKTOP, PHONE
from tests.support.needs import need_program
from tests.support.waiting import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    program = need_program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@contextlib.contextmanager
def opened(browser, device):
    """Fails the test if a script fails, or anything is fetched from elsewhere."""
    page, errors, fetched = browser.new_page(**device), [], []
    page.set_default_timeout(PATIENCE * 1000)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: fetched.append(request.url))
    yield page
    overflow = page.evaluate("document.documentElement.scrollWidth") - device["viewport"]["width"]
    page.close()
    assert not errors
    assert overflow <= 0
    assert all(url.startswith(("http://127.0.0.1:", "data:")) for url in fetched)


@pytest.fixture
def page(browser):
    with opened(browser, DESKTOP) as page:
        yield page


@pytest.fixture
def phone(browser):
    with opened(browser, PHONE) as page:
        yield page


@pytest.fixture
def pages(page, phone):
    """Both sizes at once, so that one outage serves for both."""
    return [page, phone]


@pytest.fixture(scope="module")
def shared_pages(browser):
    """Both sizes, for a module whose tests all look at one fleet."""
    with opened(browser, DESKTOP) as page, opened(browser, PHONE) as phone:
        yield [page, phone]

"""Looking at the dashboard in a browser."""

import time

from playwright.sync_api import expect

DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 375, "height": 740}, "has_touch": True, "is_mobile": True}
NOTICED_SECONDS = 20  # in which the page shows a dead device, broker or dashboard


def row(page, name):
    return page.locator(f'a.row[href="#/device/{name}"]')


def in_row(name, part):
    return f'a.row[href="#/device/{name}"] {part}'


def visit(pages, url):
    for page in pages:
        page.goto(url)


def all_show(pages, selector, text, since=None):
    """On each page it is visible and holds the text; in the promised time, if `since` is set."""
    for page in pages:
        left = since and max(1, 1000 * (since + NOTICED_SECONDS - time.monotonic()))
        expect(page.locator(selector)).to_contain_text(text, timeout=left)
        expect(page.locator(selector).first).to_be_visible()
    if since:
        print(f"{selector} showed {text!r} after {time.monotonic() - since:.1f} s")


def all_blank(pages, selector):
    for page in pages:
        assert page.locator(selector).all_text_contents() in ([], [""])

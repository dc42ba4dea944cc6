"""Every link in the manual leads to a file, and to a heading in it."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").rglob("*.md")]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_no_link_is_broken():
    links = [(page, to) for page in PAGES for to in re.findall(r"\]\((?!http)(.*?)\)", prose(page))]
    assert len(links) > 100
    assert [(page.name, to) for page, to in links if not leads_somewhere(page, to)] == []

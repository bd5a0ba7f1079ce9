"""Every link in the manual, and every page that the code cites, leads somewhere."""

import re

import pytest

from support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_broken(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return not target.exists() or (anchor != "" and anchor not in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^):\s]+)\)", page.read_text())
    assert [link for link in links if is_broken(page, link)] == []


def test_the_pages_that_the_code_cites_exist():
    cited = set()
    for source in [*ROOT.glob("src/*/armtrim*/**/*.py"), *ROOT.glob("launch/*.py")]:
        cited.update(re.findall(r"docs/[\w/]+\.md(?:#[\w-]+)?", source.read_text()))
    assert cited
    assert [link for link in cited if is_broken(ROOT / "README.md", link)] == []

"""What the manual points to exists. The output that it quotes is checked where the examples are run."""

import re

import pytest

from tests.support.manual import DOCS, assert_quoted

ROOT = DOCS.parent
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    paths = re.findall(r"`((?:benchmarks|coordinator|docs|examples|tests|workers)/[\w./]*)`", prose(page))
    broken = [
        (path, anchor)
        for path, anchor in [*links(page), *((ROOT / each, "") for each in paths)]
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_every_page_and_picture_is_linked_to():
    linked = {path for page in PAGES for path, _ in links(page) if path != page}
    assert {*DOCS.glob("*.md"), *DOCS.rglob("*.png")} - linked == set()


def test_a_quote_may_differ_in_its_figures_but_not_in_who_or_where():
    output = "straggler: rank 2 x3 spends 1,200 ms (7%) at job.py:18. It sleeps."
    assert_quoted("straggler: rank 2 x24 spends 1.5 s (80%)\n  at job.py:18. ...", output)
    assert_quoted("In Ranker#rxhxvvgp,", "In Ranker#66pdbsny,")
    for quote in ("rank 1 x3", "at job.py:19", "It runs."):
        with pytest.raises(AssertionError):
            assert_quoted(quote, output)

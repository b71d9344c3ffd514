"""What someone who has never read a flame graph needs: the answer, its line, and the words."""

import re

import pytest
from playwright.sync_api import expect

from coordinator.findings import verdict
from rayflame_workers.protocol import Problem
from tests.report.page import scenes
from tests.report.page.reading import expect_focus, press_button
from tests.support.clusters import ROOT
from tests.support.profiles import row, trace


def deep():
    return scenes.one_task(row(trace(*(f"level_{n}" for n in range(60)), scenes.PARSE), 100))


@pytest.mark.parametrize("scene", [scenes.training, scenes.deadlock, deep])
def test_on_a_small_screen_one_click_on_the_first_finding_shows_its_line(page, show, scene):
    page.set_viewport_size({"width": 1280, "height": 720})
    first = scene().findings[0]
    show(scene())
    finding = page.get_by_role("region", name="Findings").get_by_role("link").first
    expect(finding).to_be_in_viewport(ratio=1)
    finding.click()
    line = page.get_by_role("list", name="Hot lines").get_by_text(re.compile(rf"\.py:{first.line}$"))
    expect(line).to_be_in_viewport(ratio=1)


def test_where_nothing_is_wrong_the_page_leads_with_the_summarys_verdict(page, show):
    show(deep())
    said = verdict(deep(), deep().findings).replace("`", "")
    expect(page.locator(".answer")).to_have_text(f"Verdict{said}")


def test_what_has_nothing_to_say_is_left_out(page, show):
    parts = page.get_by_role("button", name="Awaiting").or_(page.get_by_role("region", name="Side by side"))
    for scene, count in [(scenes.shards, 2), (scenes.chain, 0)]:
        page.goto("about:blank")
        show(scene())
        expect_focus(page, "All vertices")
        expect(parts).to_have_count(count)


def test_one_cause_on_many_processes_does_not_hide_another(page, show):
    show(
        scenes.nothing(*(Problem("denied", f"Process {n}.") for n in range(4)), Problem("node_lost", "Gone."))
    )
    problems = page.get_by_role("region", name="Problems").get_by_role("listitem")
    expect(problems).to_have_text(["DeniedProcess 0.", "Node lostGone."])
    press_button(page, "Show 3 more")
    expect(problems).to_have_count(5)


def test_the_glossary_is_the_manuals_and_leads_back_to_the_same_view(page, show):
    show(scenes.shards(), "view=gil")
    page.get_by_role("link", name="Glossary").click()
    written = re.findall(r"^\| (?!Word )(.+) \| (.+) \|$", (ROOT / "docs" / "glossary.md").read_text(), re.M)
    expect(page.locator("dt, dd")).to_have_text([text for entry in written for text in entry])
    page.get_by_role("link", name="Go back").click()
    expect_focus(page, ", 70 samples")

"""The cluster's timeline, from which profiles of the past are taken."""

from datetime import datetime

import pytest
from playwright.sync_api import expect

from tests.report.page import scenes
from tests.report.page.reading import address, expect_focus, go_back, press_button
from tests.report.page.scenes import HOUR_START
from tests.support.profiles import JOB

PIXEL_SECONDS = 5


def plot(page, job=JOB):
    return page.get_by_role("listitem", name=f"Job {job}").locator(".plot")


def extent(page, element):
    """In seconds from the start of the hour."""
    whole, part = plot(page).bounding_box(), element.bounding_box()
    edges = (part["x"], part["x"] + part["width"])
    return pytest.approx([(x - whole["x"]) / whole["width"] * 3600 for x in edges], abs=PIXEL_SECONDS)


def drag(page, job, *seconds):
    box = plot(page, job).bounding_box()
    for time, then in zip(seconds, (page.mouse.down, page.mouse.up), strict=True):
        page.mouse.move(round(box["x"] + box["width"] * time / 3600), round(box["y"] + 10))
        then()


def asked(server):
    """Each look back, in order of time: its target, and its range in the hour."""
    ranges = [
        (fields.get("target"), int(fields["since"]), int(fields["until"])) for *_, fields in server.actions
    ]
    return [
        (target, pytest.approx([since - HOUR_START, until - HOUR_START], abs=PIXEL_SECONDS))
        for target, since, until in sorted(ranges, key=lambda each: each[1])
    ]


def test_incidents_and_gaps_lie_at_their_times_and_an_incident_opens_its_profile(page, server):
    server.put(scenes.training())
    page.goto(f"{server.url}#timeline=1")
    incidents = page.get_by_role("region", name="Incidents").get_by_role("listitem")
    expect(incidents).to_contain_text(["still open", "<b>load</b>"])
    expect(page.locator(".job-rows li")).to_contain_text(["train.py", "etl.py"])
    assert extent(page, plot(page).get_by_title("Nothing was sampled")) == [0, 360]
    assert extent(page, plot(page).get_by_title("Node a1a1a1a1 was not sampled")) == [900, 990]
    assert extent(page, page.get_by_title("Rank 5")) == [1800, 1920]
    assert extent(page, page.get_by_title("Rank 2")) == [3240, 3600]
    page.get_by_title("Rank 2").click()
    expect(page.get_by_role("region", name="Findings")).to_contain_text("checkpoint")


def test_a_drag_gives_a_profile_of_the_range_and_a_second_one_a_comparison(page, server):
    page.goto(f"{server.url}#timeline=1")
    drag(page, "02000000", 1200, 600)
    page.get_by_role("button", name="Profile these").click()
    expect_focus(page, "200 samples")
    assert asked(server) == [("02000000", [600, 1200])]

    server.actions.clear()
    go_back(page)
    press_button(page, "Compare with another range")
    drag(page, JOB, 3000, 3700)
    press_button(page, "Compare the two")
    expect_focus(page, "100% in the baseline")
    assert asked(server) == [("02000000", [600, 1200]), (JOB, [3000, 3600])]
    assert address(page)["against"] < address(page)["profile"]


def test_a_range_can_be_typed_and_one_without_samples_says_so(page, server):
    def type_in(label, second):
        page.get_by_label(label, exact=True).fill(datetime.fromtimestamp(HOUR_START + second).isoformat())

    page.goto(f"{server.url}#timeline=1")
    type_in("From", 101)
    type_in("To", 11)
    expect(page.get_by_text("The range must end after it begins.")).to_be_visible()
    type_in("To", 131)
    server.failures["look_back"] = (404, "not_found", "Nothing was sampled then.")
    press_button(page, "Profile these 30.0 s")
    expect(page.get_by_role("alert")).to_have_text("Nothing was sampled then.")
    assert address(page)["since"] == str(HOUR_START + 101)


def test_watching_is_started_and_stopped_through_the_dashboard(page, server):
    server.session.update(through_dashboard=True, get_starts_sampling=True)
    server.timeline.update(jobs=[], incidents=[])
    server.timeline["watch"]["watching"] = False
    page.goto(server.url)
    page.get_by_role("link", name="Timeline").click()
    press_button(page, "Start watching")
    expect(page.get_by_text("Watching every job")).to_be_visible()
    page.once("dialog", lambda dialog: dialog.accept())
    press_button(page, "Stop watching")
    expect(page.get_by_text("Not watching")).to_be_visible()
    assert server.actions == [("GET", "watch/start", {}), ("GET", "watch/stop", {})]

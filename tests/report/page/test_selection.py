"""What the tabs, the findings and the address make of a selection."""

import re

from click.testing import CliRunner
from playwright.sync_api import expect

from coordinator.cli import main
from rayflame_workers.protocol import AWAITING
from tests.report.page import scenes
from tests.report.page.reading import address, expect_focus, go_back, graph, open_tab, press_button, rows
from tests.support.profiles import NODE, batch, call, frame, profile, row, task, trace, track


def tabs(page):
    return page.get_by_role("navigation", name="Tabs").get_by_role("link")


def test_every_tab_follows_the_range_and_the_node(page, show):
    show(scenes.shards(), "vertex=shard&tab=subtasks&from=4&to=5", baseline=scenes.shards())
    expect(tabs(page)).to_contain_text(["Subtasks1", "Attempts1", "Nodes1"])
    expect(rows(page, "Subtasks")).to_contain_text(["#1 shard"])
    expect(page.get_by_role("img", name="User 3.20 s, Waiting 800 ms")).to_be_visible()
    expect(page.get_by_role("navigation", name="Vertices")).not_to_contain_text("#0")
    open_tab(page, "Nodes")
    expect(rows(page, "Nodes")).to_contain_text(["beta"])
    open_tab(page, "Flame graph")
    expect(page.locator(".notice")).to_contain_text(
        re.compile(r"shard (from 4 s to 5 s) against shard in .* \1")
    )

    show(scenes.shards(), f"tab=attempts&node={NODE}")
    expect(tabs(page)).to_contain_text(["Subtasks1", "Attempts1", "Nodes1"])
    expect(rows(page, "Attempts")).to_contain_text(["alpha"])


def test_a_vertex_that_the_baseline_lacks_is_not_compared(page, show):
    other = profile(batch(track(task(0, "load"), row(trace("load"), 9))))
    show(scenes.shards(), "vertex=shard", baseline=other)
    expect(page.get_by_role("alert")).to_contain_text("the baseline has no vertex like shard")


def test_a_finding_about_a_suspended_call_leads_to_the_view_that_has_it(page, show):
    def replica(index):
        stack = trace("Api.get", "slow_db" if index == 1 else "cache")
        return track(
            call(index, vertex="Api.get"), *(row(stack, 10, AWAITING, slot) for slot in range(10)), tid=0
        )

    show(profile(batch(*map(replica, range(4)))))
    page.get_by_role("link", name="Straggler").first.click()
    expect_focus(page, "slow_db (job.py:1): 100%")
    assert address(page)["view"] == "awaiting"


def test_a_hotspot_and_its_frame_each_say_what_they_are_a_share_of(page, show):
    show(scenes.one_task(row(trace(scenes.SHARD, scenes.PARSE), 20), row(trace(scenes.MAIN_LOOP), 80)))
    page.get_by_role("link", name="spends 100% of its time").click()
    panel = page.get_by_label("Selected frame")
    expect(panel.get_by_role("definition").first).to_have_text("20.0% 1.00 s")
    expect(panel).to_contain_text("Shares are of 5.00 s: all time of shard in the view Wall time.")
    expect(panel).to_contain_text("The finding's 100% is of the 1.0 s")


def test_the_largest_change_comes_first_though_it_is_a_loss(page, show):
    def version(fixed):
        return scenes.one_task(row(trace("fixed"), fixed), *(row(trace(f"f{n}"), 10) for n in range(5)))

    show(version(5), "tab=functions", baseline=version(200))
    expect(rows(page, "Top functions").first).to_contain_text("fixed")


def test_subtasks_sort_by_the_share_that_is_shown(page, show):
    parts = [(20, 180), (5, 0), (10, 10)]
    made = [track(task(n), row(trace("a"), a), row(trace("b"), b)) for n, (a, b) in enumerate(parts)]
    show(profile(batch(*made)), f"tab=subtasks&frame={frame('a').name}&sort=-frame")
    expect(rows(page, "Subtasks")).to_contain_text(["100%", "50.0%", "10.0%"])


def test_a_retry_is_seen_sorted_by_and_told_apart(page, show):
    works = [task(0), task(1), task(1, attempt=1)]
    made = profile(batch(*(track(work, row(trace("shard"), 10 + n, slot=n)) for n, work in enumerate(works))))
    made.vertices["shard"].subtasks[1].attempts[0].outcome = "crashed"
    show(made, "tab=subtasks")
    press_button(page, "Attempts")
    expect(rows(page, "Subtasks")).to_contain_text(["CrashedRetried2", "#0 shard"])
    open_tab(page, "Attempts")
    press_button(page, "Attempt")
    rows(page, "Attempts").first.get_by_role("link").click()
    expect_focus(page, "#1 shard, attempt 1: 100%, 600 ms")


def test_a_switch_that_is_set_to_0_is_off(page, show):
    show(scenes.shards(), "invert=0&ray=false")
    expect(page.get_by_label("Inverted")).not_to_be_checked()
    expect(page.get_by_label("Ray's frames")).not_to_be_checked()


def test_back_undoes_one_search_one_range_or_one_walk(page, show):
    show(scenes.shards())
    press_button(page, "On CPU")
    page.get_by_role("searchbox").press_sequentially("par")
    for element, key in [(page.get_by_role("slider"), "ArrowRight"), (graph(page), "ArrowDown")]:
        element.press(key)
        element.press(key)
    for left in (["from", "search", "to", "view"], ["search", "view"], ["view"], []):
        go_back(page)
        assert sorted(address(page)) == left


def test_an_exported_file_opens_on_what_was_asked_for(page, tmp_path):
    before, after, path = (tmp_path / name for name in ("a.rayflame", "b.rayflame", "d.html"))
    for each in before, after:
        scenes.shards().save(each)
    asked = [str(before), str(after), "--vertex", " SHARD", "--view", "On CPU", "-o", str(path)]
    assert CliRunner().invoke(main, ["diff", *asked]).exit_code == 0
    page.goto(path.as_uri())
    expect_focus(page, "shard: 100%, 9.00 s, 180 samples, 100% in the baseline")
    press_button(page, "Wall time")
    go_back(page)
    expect_focus(page, ", 180 samples")

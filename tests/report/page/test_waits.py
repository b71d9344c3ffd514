from playwright.sync_api import expect

from coordinator.report import queries
from tests.report.page import scenes
from tests.report.page.reading import address, expect_focus
from tests.support.browser import download


def boxes(page):
    return page.get_by_role("group", name="Who waits for whom").get_by_role("listitem")


def box(page, title):
    return boxes(page).filter(has=page.get_by_text(title, exact=True))


def test_a_bottleneck_opens_the_critical_view_which_sums_to_the_window(page, server):
    page.goto(server.put(scenes.chain()))
    page.get_by_role("link", name="Bottleneck").click()
    expect_focus(page, "query (job.py:1): 80.0%, 4.00 s, depth 6")
    panel = page.get_by_label("Selected frame")
    expect(panel).to_contain_text("Shares are of 5.00 s: all time of all vertices in the view Critical path.")
    expect(page.get_by_role("region", name="Who spends time in it")).to_contain_text("#0 load")
    page.get_by_role("searchbox").fill("spin")
    expect(page.get_by_role("status")).to_have_text("No match")

    page.get_by_role("button", name="Export").click()
    _, saved = download(page.get_by_role("link", name="Folded stacks"))
    assert saved == queries.export(scenes.chain(), "folded", "critical")


def test_a_frame_names_the_ends_of_its_waits(page, show):
    show(scenes.chain(), "frame=load (job.py:1)&from=1&to=2")
    waits = page.get_by_role("list", name="Waits").get_by_role("listitem")
    expect(waits).to_have_text(["a socket to 10.0.0.5:543280.0%", "a sleep20.0%"])
    expect(box(page, "shard")).to_contain_text("Waits for load, load")
    expect(box(page, "load").first).to_contain_text("4.0 s, a socket to 10.0.0.5:5432")
    expect(box(page, "spin")).to_have_count(0)


def test_a_cycle_is_marked_and_each_box_leads_to_its_stack(page, show):
    show(scenes.deadlock())
    expect(boxes(page).filter(has_text="In the cycle")).to_have_count(2)
    expect(box(page, "Registry.lookup")).to_contain_text("Waits for Scheduler.assign (queued)")
    lefts = [
        box(page, each).bounding_box()["x"] for each in ("(driver)", "Scheduler.assign", "Registry.lookup")
    ]
    assert lefts == sorted(set(lefts))
    box(page, "Registry.lookup").get_by_role("link").click()
    expect_focus(page, "Registry.lookup (job.py:15): 100%, 5.00 s, 100 samples")
    page.get_by_role("link", name="Deadlock").click()
    expect_focus(page, "Scheduler.assign (job.py:8): 100%")
    assert address(page)["view"] == "critical"


def test_work_that_cannot_start_leads_to_its_waiter_and_its_holders(page, show):
    show(scenes.starved())
    pending = page.get_by_role("region", name="Pending work")
    page.get_by_text("Work that has not started").click()
    expect(pending).to_contain_text("Resources taken8 featurize tasks cannot start")
    expect(box(page, "featurize cannot start")).to_contain_text("Waits for Holder (idle)")
    pending.get_by_role("link", name="Holder (idle)").click()
    expect_focus(page, "#0 Holder: 100%")
    page.get_by_role("link", name="Unschedulable").click()
    expect_focus(page, "main (job.py:60): 100%")


def test_a_dump_has_its_findings_and_waits_and_they_lead_to_its_stacks(page, server):
    server.dump = scenes.deadlock()
    page.goto(f"{server.url}#dump=1")
    stacks = page.get_by_role("article")
    for link, function in [
        (box(page, "Registry.lookup").get_by_role("link"), "Registry.lookup"),
        (page.get_by_role("link", name="Deadlock"), "Scheduler.assign"),
    ]:
        link.click()
        expect(stacks.locator(".hit")).to_contain_text([function])
        expect(stacks).to_have_count(1)
    page.get_by_text("Work that has not started").click()
    expect(page.get_by_role("region", name="Pending work")).to_contain_text("is queued at its actor")
    assert len(server.actions) == 1

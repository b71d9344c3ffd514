import re

from playwright.sync_api import expect

from rayflame_workers.protocol import STATE_UNKNOWN
from tests.report.page import scenes
from tests.report.page.reading import address, expect_focus, graph, open_tab, press_button, rows, spot
from tests.support.profiles import batch, node_usage, profile, row, task, trace, track


def test_a_finding_leads_to_its_subtask_and_frame(page, show):
    show(scenes.training(), "tab=nodes&view=gil&from=1&to=2")
    expect(page.get_by_role("region", name="Problems")).to_contain_text("A node was lost after 2 s")
    page.get_by_role("region", name="Findings").get_by_role("link").first.click()
    expect_focus(page, "checkpoint (train.py:30): 80.0%")
    assert address(page) == {"vertex": "Trainer.step", "subtask": "2", "frame": scenes.CHECKPOINT.name}

    open_tab(page, "Subtasks")
    marked = rows(page, "Subtasks").filter(has=page.locator(".badge"))
    expect(marked).to_contain_text(["Trainer(rank=2)"])
    expect(marked).to_have_count(1)


def test_a_selected_frame_shows_who_spends_time_in_it(page, show):
    show(scenes.shards())
    graph(page).click(position=spot(page, 2, 0.3))
    spenders = page.get_by_role("region", name="Who spends time in it")
    expect(spenders.get_by_role("listitem")).to_have_text(["#1 shard4.00 s", "#0 shard2.00 s"])

    open_tab(page, "Subtasks")
    expect(rows(page, "Subtasks")).to_contain_text(["80.0%", "40.0%"])
    press_button(page, "CPU")
    expect(rows(page, "Subtasks")).to_contain_text(["#0", "#1"])
    expect(
        page.get_by_role("img", name="User 4.00 s, System 500 ms, Queued for a core 500 ms")
    ).to_be_visible()
    expect(page.get_by_role("img", name="score 2.00 s, parse 3.00 s")).to_be_visible()


def test_top_functions_sort_search_and_lead_to_the_graph(page, show):
    show(scenes.shards(), "tab=functions")
    expect(rows(page, "Top functions")).to_contain_text(["matmul", "parse", "loads"])
    press_button(page, "Total")
    expect(rows(page, "Top functions")).to_contain_text(["shard", "score", "matmul", "parse", "loads"])
    page.get_by_role("searchbox").fill("JSON")
    expect(rows(page, "Top functions")).to_have_count(1)
    page.get_by_role("link", name="Callers of loads").click()
    expect_focus(page, "2 callers")


def test_attempts_show_their_outcomes_and_their_own_graphs(page, show):
    first, retry = (track(task(0, attempt=n), row(trace("shard"), 10 + n, slot=n)) for n in range(2))
    retried = profile(batch(first, retry))
    killed = retried.vertices["shard"].subtasks[0].attempts[0]
    killed.outcome, killed.explanation = "out_of_memory", "Ray killed it to free memory."
    show(retried, "tab=attempts")
    expect(rows(page, "Attempts")).to_contain_text(["Ray killed it to free memory.Out of memory", "Running"])
    rows(page, "Attempts").last.get_by_role("link").click()
    expect_focus(page, ", 11 samples")


def test_nodes_show_their_usage_and_their_own_samples(page, show):
    show(scenes.shards(), "tab=nodes")
    for figure in ("alpha", "50.0%of 4 cores", "1.0 GiBof 8.0 GiB", "1.0 MiB/s in", "20.0 Hz"):
        expect(rows(page, "Nodes").first).to_contain_text(figure)
    page.get_by_role("link", name="beta").click()
    expect_focus(page, ", 100 samples")


def test_a_pod_shows_its_own_limits_and_not_the_hosts_figures(page, show):
    quota = {"cpu_limit": 1.5, "group_cpu": 6.0, "quota_periods": 50, "throttled_periods": 20}
    pod = node_usage(cores=64, **quota, memory_limit=2**32, group_memory=2**31)
    show(profile(batch(track(task(0), row(trace("shard"), 100)), usage=pod)), "tab=nodes&from=0&to=1")
    for figure in ("80.0%of a limit of 1.5 cores", "40.0% throttled", "2.0 GiBof a limit of 4.0 GiB"):
        expect(rows(page, "Nodes").first).to_contain_text(figure)


def test_the_timeline_does_not_call_an_unknown_state_off_cpu(page, show):
    show(profile(batch(track(task(0), row(trace("shard"), 10, STATE_UNKNOWN)))))
    expect(page.locator(".timeline")).to_contain_text("State unknown")
    expect(page.get_by_role("slider").locator("> span").first).not_to_have_attribute(
        "title", re.compile("CPU")
    )


def test_long_tables_come_a_page_at_a_time_and_sort_as_a_whole(page, show):
    many = profile(batch(*(track(task(n), row(trace("shard"), n + 1)) for n in range(150))))
    show(many, "vertex=shard&tab=subtasks&sort=-time")
    expect(rows(page, "Subtasks")).to_have_count(100)
    expect(rows(page, "Subtasks").first).to_contain_text("#149")
    page.locator(".table").get_by_role("button", name="Show more").click()
    expect(rows(page, "Subtasks")).to_have_count(150)


def test_an_address_that_does_not_fit_says_so_and_shows_the_rest(page, show):
    nonsense = "view=toString&tab=x&zoom=%%&from=soon&sort=x&frame=x&callers=x&against=rest"
    show(scenes.shards(), f"vertex=shard&subtask=99&{nonsense}")
    expect(page.get_by_role("alert")).to_have_text("This profile has no subtask 99, so this is shard.")
    expect_focus(page, "shard: 100%, 10.0 s, 200 samples")

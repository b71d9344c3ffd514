"""The served page, with a job on two real nodes."""

import ray
from playwright.sync_api import expect

import coordinator
from tests.report.page.reading import address, expect_focus, graph, open_tab, press_button, rows
from tests.support.browser import browser, page  # noqa: F401
from tests.support.clusters import on
from tests.support.jobs import rest


@ray.remote
def shard(gate):
    rest(gate)


def test_a_profile_and_a_dump_have_both_nodes_and_agree_with_the_api(page, gate, http):  # noqa: F811
    _running = [shard.options(**on(node)).remote(gate) for node in (0, 1, 1)]
    gate.wait_for_arrivals(3)
    (second,) = [node["NodeID"] for node in ray.nodes() if "node1" in node["Resources"]]
    page.goto(coordinator.start().link())
    expect(rows(page, "Nodes of the cluster")).to_have_count(2)
    press_button(page, "Profile shard")
    expect(graph(page)).to_be_visible()
    subtasks = http.finished(address(page)["profile"])["vertices"]["shard"]["subtasks"]
    expect_focus(page, f", {sum(each['samples'] for each in subtasks)} samples")

    open_tab(page, "Nodes")
    expect(rows(page, "Nodes")).to_have_count(2)
    rows(page, "Nodes").locator(f"a[href*='node={second}']").click()
    there = [each for each in subtasks if each["attempts"][0]["node_id"] == second]
    expect_focus(page, f", {sum(each['samples'] for each in there)} samples")
    open_tab(page, "Attempts")
    expect(rows(page, "Attempts")).to_contain_text([second[:8]] * 2)
    expect(rows(page, "Attempts")).to_have_count(2)

    page.get_by_role("link", name="Thread dump").click()
    threads = page.get_by_role("list", name="Threads").get_by_role("listitem").filter(has_text="shard")
    expect(threads).to_have_count(3)
    page.get_by_role("searchbox").fill(second[:8])
    expect(threads).to_have_count(2)

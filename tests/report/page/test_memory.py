"""Memory and GPUs on the page."""

from playwright.sync_api import expect

from tests.report.page.reading import address, expect_focus, open_tab, rows
from tests.support.levels import gpu, one_of_three_leaks
from tests.support.profiles import call


def test_a_leak_leads_to_its_bytes_its_curve_and_its_nodes_limit(page, show):
    devices = [*gpu(0, call(0), [90] * 20, slots=20), *gpu(1, call(1), None, slots=20)]
    show(one_of_three_leaks(others=devices))
    page.get_by_role("region", name="Findings").get_by_role("link").first.click()
    expect_focus(page, "remember (job.py:1): 100%, 100.0 MiB")
    assert address(page)["view"] == "memory"

    open_tab(page, "Subtasks")
    expect(rows(page, "Subtasks").filter(has_text="rank=1")).to_contain_text("200.0 MiB")
    expect(page.get_by_role("img", name="From 100.0 MiB to 200.0 MiB")).to_have_count(1)
    expect(page.get_by_role("img", name="From 100.0 MiB to 100.0 MiB")).to_have_count(2)

    open_tab(page, "Nodes")
    expect(rows(page, "Nodes")).to_contain_text("Ray kills at 4.0 GiB")
    expect(rows(page, "GPUs")).to_contain_text(["Trainer(rank=0)90.0%", "Trainer(rank=1)unknown"])

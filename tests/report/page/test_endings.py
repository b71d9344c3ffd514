"""When the job, the round or the profiler ends, the page says what happened and what to do, and recovers."""

import pytest
from playwright.sync_api import expect

from rayflame_workers.protocol import Problem
from tests.report.page import scenes
from tests.report.page.reading import graph, press_button
from tests.report.page.stand_in import NEW_ID


@pytest.fixture(autouse=True)
def hurry(page):
    """The page waits seconds between its tries."""
    page.add_init_script("const wait = setTimeout; setTimeout = (then, time) => wait(then, time / 10);")


def sampling(page, server, **status):
    page.goto(server.put(scenes.shards(), state="sampling", **status))
    expect(graph(page)).to_be_visible()
    return page.get_by_text("Sampling", exact=True)


def test_the_end_of_the_job_ends_the_sampling_and_is_named(page, server):
    badge, ended = sampling(page, server), scenes.shards()
    ended.problems.append(Problem("job_ended", "The job has ended (01000000)."))
    server.put(ended)
    expect(page.get_by_role("region", name="Problems")).to_contain_text("The job has ended")
    expect(badge).to_have_count(0)

    server.failures["dump"] = (404, "not_found", "The job has ended (01000000).")
    page.get_by_role("link", name="Thread dump").click()
    expect(page.get_by_role("alert")).to_contain_text("The job has ended")


@pytest.mark.parametrize("answer", [404, 0], ids=["through the dashboard", "on its own port"])
def test_an_outage_has_one_notice_with_a_remedy_which_ends_with_it(page, server, answer):
    server.session.update(through_dashboard=bool(answer), get_starts_sampling=True)
    badge = sampling(page, server)
    server.outage = answer
    press_button(page, "Stop")
    expect(page.get_by_role("alert")).to_contain_text(["run rayflame serve"])
    expect(badge).to_have_count(0)
    server.outage = None
    expect(badge).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)

    server.outage = answer
    page.get_by_role("link", name="Thread dump").click()
    expect(page.get_by_role("alert")).to_contain_text("run rayflame serve")
    server.outage = None
    expect(page.get_by_role("region", name="Summary")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_restart_with_other_settings_is_taken_in(page, server):
    server.session["through_dashboard"] = True
    page.goto(server.url)
    expect(page.get_by_role("button", name="Profile shard")).to_be_disabled()
    server.outage = 404
    expect(page.get_by_role("alert")).to_be_visible()
    server.session["get_starts_sampling"], server.outage = True, None
    expect(page.get_by_role("button", name="Profile shard")).to_be_enabled()


def test_one_request_that_a_proxy_gives_up_on_is_no_outage_and_is_not_repeated(page, server):
    server.failures["dump"] = 504
    page.goto(f"{server.url}#dump=1")
    expect(page.get_by_role("alert")).to_contain_text("rayflame runs, but this request")
    del server.failures["dump"]
    press_button(page, "Try again")
    expect(page.get_by_role("region", name="Summary")).to_be_visible()
    assert len(server.actions) == 1


def test_a_round_that_is_lost_with_its_coordinator_fails_and_keeps_its_graph(page, server):
    badge = sampling(page, server)
    server.profiles.clear()
    expect(page.get_by_role("alert")).to_contain_text(["The coordinator was restarted"])
    for gone in (badge, page.get_by_role("progressbar"), page.get_by_role("button", name="Export")):
        expect(gone).to_have_count(0)
    expect(graph(page)).to_be_visible()


def test_a_shared_round_says_so_and_goes_on_for_the_other(page, server):
    page.goto(server.url)
    press_button(page, "Profile shard")
    expect(page.get_by_role("progressbar")).to_be_visible()
    server.profiles[NEW_ID][0]["requests"] = 2
    expect(page.get_by_text("2 equal requests share this profile")).to_be_visible()
    press_button(page, "Stop")
    expect(page.get_by_text("You have left this profile. It goes on")).to_be_visible()
    press_button(page, "Stop for everyone")
    expect(page.get_by_role("progressbar")).to_have_count(0)
    assert [fields for _, _, fields in server.actions[1:]] == [{"if_alone": "true"}, {}]

from playwright.sync_api import expect

from coordinator.report import viewer_data
from coordinator.report.exports import FORMATS
from tests.report.page import scenes
from tests.report.page.reading import (
    address,
    expect_focus,
    go_back,
    graph,
    open_tab,
    press_button,
    rows,
    spot,
)
from tests.report.page.stand_in import NEW_ID
from tests.support.browser import download
from tests.support.profiles import JOB, NODE, batch, call, profile, row, task, trace, track


def test_one_click_profiles_and_the_graph_grows_under_the_zoom(page, server):
    page.goto(server.url)
    expect(page.get_by_text("No profiles yet")).to_be_visible()
    press_button(page, "Profile shard")
    expect(page.get_by_text("Waiting for the first samples")).to_be_visible()
    assert server.actions == [("POST", "profiles", {"task_id": f"shard@{JOB}", "max": 100, "interval": 0.05})]

    server.put(scenes.one_task(row(trace(scenes.SHARD, scenes.PARSE), 5)), id=NEW_ID, state="sampling")
    graph(page).click(position=spot(page, 2, 0.5))
    server.put(scenes.shards(), id=NEW_ID, state="sampling")
    expect_focus(page, "parse (job.py:10): 40.0%, 4.00 s, 80 samples")
    expect(page.get_by_role("button", name="Reset zoom")).to_be_visible()
    expect(graph(page)).to_be_focused()

    press_button(page, "Stop")
    expect(page.get_by_role("progressbar")).to_have_count(0)
    assert server.actions[-1] == ("DELETE", f"profiles/{NEW_ID}", {"if_alone": "true"})


def test_each_target_is_asked_for_by_its_own_field(page, server):
    page.goto(server.url)
    page.get_by_label("Window").select_option("15 s")
    page.get_by_label("Interval").select_option("10 ms")
    page.reload()
    page.get_by_label("Native frames").check()
    press_button(page, "Cache")
    for subject, target in [
        ("the cluster", {}),
        (f"job {JOB}", {"job_id": JOB}),
        ("Cache 00000000", {"executor": call(0).actor_id}),
        ("node a1a1a1a1", {"executor": NODE}),
    ]:
        press_button(page, f"Profile {subject}")
        expect(page.get_by_role("progressbar")).to_be_visible()
        assert server.actions[-1][2] == {**target, "max": 1500, "interval": 0.01, "native": True}
        go_back(page)


def test_through_the_dashboard_everything_is_a_get(page, server):
    server.session["through_dashboard"] = True
    page.goto(server.url)
    expect(page.get_by_text("may not start sampling")).to_contain_text("--allow-get")
    expect(page.get_by_role("button", name="Profile the cluster")).to_be_disabled()

    server.session["get_starts_sampling"] = True
    page.reload()
    expect(page.get_by_role("link", name=JOB)).to_have_attribute("href", f"../#/jobs/{JOB}")
    press_button(page, "Profile the cluster")
    press_button(page, "Stop")
    expect(page.get_by_role("progressbar")).to_have_count(0)
    page.goto(f"{server.url}#dump=1&executor=abc")
    expect(page.get_by_role("region", name="Summary")).to_be_visible()
    assert server.actions == [
        ("GET", "start", {"max": "100", "interval": "0.05"}),
        ("GET", f"profiles/{NEW_ID}/stop", {"if_alone": "true"}),
        ("GET", "dump", {"executor": "abc"}),
    ]


def test_earlier_profiles_open_compare_export_and_link_to_the_dashboard(page, server):
    server.session["dashboard_url"] = "http://127.0.0.1:8265/"
    server.put(scenes.shards(), title="After")
    server.put(scenes.one_task(row(trace(scenes.SHARD, scenes.PARSE), 5)), id="bef0")
    page.goto(server.url)
    page.get_by_role("link", name="After").click()
    page.get_by_label("Compare with").select_option("bef0")
    graph(page).click(position=spot(page, 2, 0.1))
    expect_focus(page, "parse (job.py:10): 40.0%, 4.00 s, 80 samples, 100% in the baseline")

    open_tab(page, "Attempts")
    task_page = f"http://127.0.0.1:8265/#/jobs/{JOB}/tasks/{task(0).task_id}"
    expect(page.get_by_title(task(0).task_id)).to_have_attribute("href", task_page)

    page.get_by_role("button", name="Export").click()
    offered = page.locator("a[download]").evaluate_all(
        "links => links.map(link => link.search.split('&')[0])"
    )
    assert sorted(offered) == sorted(f"?format={name}" for name in FORMATS)
    _, saved = download(page.get_by_role("link", name="Folded stacks"))
    assert saved == FORMATS["folded"].render(scenes.shards())


def test_a_code_logs_in_once_and_leaves_the_address(page, server):
    server.token, server.codes = "secret", {"once"}
    server.put(scenes.shards(), id="p")
    for _ in ("new", "spent, but with the cookie"):
        page.goto("about:blank")
        page.goto(f"{server.url}#code=once&profile=p&view=gil")
        expect_focus(page, ", 70 samples")
        assert address(page) == {"profile": "p", "view": "gil"}


def test_a_bad_code_leads_to_the_token_form(page, server):
    server.token = "secret"
    page.goto(f"{server.url}#code=stale")
    expect(page.get_by_role("alert")).to_have_text("That token or code is not valid.")
    page.get_by_label("Token").fill(" secret ")
    press_button(page, "Log in")
    expect(page.get_by_role("heading", name="Running now")).to_be_visible()
    assert "secret" not in page.url


def test_failures_are_named_and_pass(page, server):
    server.failures["targets"] = (503, "unavailable", "The coordinator is starting.")
    server.failures["profiles"] = (404, "target_not_found", "Nothing runs there.")
    page.goto(server.url)
    expect(page.get_by_role("alert").first).to_contain_text("The coordinator is starting.")
    server.targets["jobs"] = []
    del server.failures["targets"]
    expect(page.get_by_role("heading", name="Nothing is running")).to_be_visible()
    press_button(page, "Profile the cluster")
    expect(page.locator(".notice")).to_have_text("Nothing runs there.")

    page.goto(f"{server.url}#profile=late")
    expect(page.get_by_role("alert")).to_contain_text("There is no such profile.")
    server.put(scenes.nothing(), id="late", state="failed", message="No agent answered.")
    press_button(page, "Try again")
    expect(page.get_by_role("alert")).to_contain_text("No agent answered.")


def test_the_dump_is_grouped_searched_and_downloaded(page, server):
    page.goto(f"{server.url}#dump=1&task_id=abc")
    groups = page.get_by_role("article")
    expect(groups.get_by_role("heading")).to_have_text(["1 thread", "7 threads"])
    expect(groups.first.get_by_role("listitem")).to_contain_text(["checkpoint", "Trainer.step", "rank=2"])

    one = [(typed, "1 thread in 1 group") for typed in ("rank=5", "#3", "pid  103", "#2 trainer")]
    for typed, found in [(" BARRIER", "7 threads in 1 group"), *one]:
        page.get_by_role("searchbox").fill(typed)
        expect(page.get_by_role("status")).to_have_text(found)
    page.get_by_role("searchbox").fill("flusher")
    expect(groups).to_contain_text(["main_loop"])

    _, saved = download(page.get_by_role("button", name="Download"))
    assert saved.count(b"Trainer.step #") == 9
    assert server.actions == [("POST", "dump", {"task_id": "abc"})]


def test_a_dump_is_named_after_its_target_and_found_again_by_back_and_a_reload(page, server):
    page.goto(f"{server.url}#dump=1&executor={call(3).actor_id}")
    expect(page.get_by_role("button", name="Only Trainer(rank=3) 00000000")).to_be_visible()
    server.dump = profile(batch(track(call(3), row(trace("later")))))
    server.dump.started += 1
    press_button(page, "Take another")
    expect(page.get_by_role("article")).to_contain_text(["later"])
    page.get_by_role("link", name="Running now").click()
    for text in ("later", "checkpoint"):
        go_back(page)
        expect(page.get_by_role("article").first).to_contain_text(text)
    page.reload()
    expect(page.get_by_role("article").first).to_contain_text("checkpoint")
    server.dumps.clear()
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("Could not load the thread dump")
    assert len(server.actions) == 2
    press_button(page, "Take another")
    expect(page.get_by_role("article")).to_contain_text(["later"])


def test_an_export_holds_what_is_on_screen_or_says_what_it_lacks(page, server, tmp_path):
    def export(name):
        page.get_by_role("button", name="Export").click()
        return download(page.get_by_role("link", name=name))[1]

    for twin in ("bef0", "bef1"):
        server.put(scenes.one_task(row(trace(scenes.SHARD, scenes.PARSE), 5)), id=twin)
    page.goto(f"{server.put(scenes.shards())}&against=bef0&vertex=shard&to=1")
    expect(page.get_by_label("Compare with").get_by_role("option")).to_contain_text(["bef0", "bef1"])
    assert export("Folded stacks") == FORMATS["folded"].render(scenes.shards().between(0, 1))
    saved = tmp_path / "saved.html"
    saved.write_bytes(export("HTML"))

    server.failures[f"profiles/{scenes.shards().id}/export"] = (503, "unavailable", "The disk is full.")
    page.get_by_role("button", name="Export").click()
    expect(page.locator(".menu")).to_contain_text("All vertices, from 0 s to 1 s. Only HTML keeps the rest")
    page.get_by_role("link", name="pprof").click()
    expect(page.get_by_role("alert")).to_have_text("The export failed. The disk is full.")

    page.goto(saved.as_uri())
    expect_focus(page, "shard: 100%, 3.00 s, 60 samples, 100% in the baseline")


def test_a_large_profile_comes_pruned_and_says_so_until_all_is_asked_for(page, server, monkeypatch):
    monkeypatch.setattr(viewer_data, "MOST_UNPRUNED_FRAMES", 10)
    rare = (row(trace("shard", f"rare_{n}", "leaf")) for n in range(9))
    page.goto(f"{server.put(scenes.one_task(row(trace('shard', 'common'), 9991), *rare))}&search=rare_")
    expect_focus(page, "100%, 500.0 s, 10,000 samples")
    expect(page.get_by_role("note")).to_contain_text("less than 0.1% of their vertex")
    expect(page.get_by_role("status")).to_have_text("No match")
    page.get_by_role("link", name="Load all of it").click()
    expect(page.get_by_role("status")).to_contain_text("matched · 450 ms")
    expect(page.get_by_role("note")).to_have_count(0)


def test_very_many_subtasks_come_as_an_outline_until_another_one_is_asked_for(page, server, monkeypatch):
    monkeypatch.setattr(viewer_data, "MOST_LISTED_SUBTASKS", 20)

    def rank(index):
        late = scenes.CHECKPOINT if index == 30 else scenes.BARRIER
        return track(call(index), *(row(trace(scenes.STEP, late), 10, 0, slot) for slot in range(10)))

    url = server.put(profile(batch(*map(rank, range(40)))))
    page.goto(url)
    expect_focus(page, "200.0 s, 4,000 samples")
    page.get_by_text("Show the line").click()
    expect_focus(page, "checkpoint (train.py:30): 100%, 5.00 s")
    expect(page.get_by_role("note")).to_contain_text("This profile has 40 subtasks")
    assert "whole" not in address(page)

    open_tab(page, "Subtasks")
    expect(rows(page, "Subtasks")).to_have_count(40)
    for fragment, focus in [
        ("vertex=Trainer.step&subtask=25", "#25 Trainer"),
        (f"node={NODE}", "4,000 samples"),
    ]:
        page.goto("about:blank")
        page.goto(f"{url}&{fragment}")
        expect_focus(page, focus)
        expect(page.get_by_role("note").or_(page.get_by_role("alert"))).to_have_count(0)


def test_on_a_phone_no_tab_or_button_is_out_of_view(page, server):
    outside = "all => all.filter(e => e.getBoundingClientRect().right > innerWidth).map(e => e.outerHTML)"
    page.set_viewport_size({"width": 360, "height": 740})
    screens = [
        (server.url, "Profile shard"),
        (server.put(scenes.training()), "Critical path"),
        (f"{server.url}#dump=1", "Take another"),
        (f"{server.url}#timeline=1&since=1&until=9&job={JOB}", "Compare with another range"),
    ]
    for url, button in screens:
        page.goto(url)
        expect(page.get_by_role("button", name=button)).to_be_enabled()
        assert page.locator("button, .button, nav a, select, input").evaluate_all(outside) == []


def test_the_list_of_what_runs_says_what_it_lacks(page, server):
    job = server.targets["jobs"][0]
    job["submission_id"] = "nightly-etl"
    job["vertices"][0].update(pending=5000, pending_is_cut=True)
    page.goto(server.url)
    for text in ("nightly-etl", "5,000+"):
        expect(page.get_by_role("region", name=f"Job {JOB}")).to_contain_text(text)
    server.targets.update(jobs=[], missing=["Ray did not list its tasks."])
    page.reload()
    expect(page.get_by_text("Ray did not list its tasks.")).to_be_visible()
    expect(page.get_by_text("Nothing is running")).to_have_count(0)

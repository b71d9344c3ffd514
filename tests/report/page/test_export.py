from playwright.sync_api import expect

from coordinator.report.exports import html
from rayflame_workers.protocol import Problem
from tests.report.page import scenes
from tests.report.page.reading import expect_focus, graph, open_tab, rows, spot
from tests.support.profiles import NODE, batch, frame, profile, row, task, trace, track

MARKUP = '</script><script>window.ran=1</script><img src=x onerror="ran=1"><!-- &amp; \u2028 größe 火'


def test_names_stay_text_and_the_file_makes_no_request(page, show):
    work = task(0, vertex=MARKUP, label=MARKUP)
    made = profile(batch(track(work, row(trace(frame(MARKUP, MARKUP)), 90)), problems=[Problem("x", MARKUP)]))
    made.title = made.nodes[NODE].hostname = MARKUP
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    show(made)

    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    graph(page).click(position=spot(page, 1, 0.5))
    expect_focus(page, MARKUP)
    for tab in ("Top functions", "Subtasks", "Attempts", "Nodes"):
        open_tab(page, tab)
        expect(rows(page, tab)).to_contain_text([MARKUP])
    assert page.evaluate("[window.ran, document.images.length]") == [None, 0]
    assert [
        url for url in requested if not url.startswith("data:") and not url.endswith("/profile.html")
    ] == []


def test_a_notebook_gets_a_working_viewer_that_cannot_reach_it(page, tmp_path):
    made = scenes.shards()
    made.title = MARKUP
    notebook = tmp_path / "notebook.html"
    notebook.write_text(f'<meta charset="utf-8">{html.notebook_html(made)}', encoding="utf-8")
    page.goto(notebook.as_uri())
    viewer = page.frame_locator("iframe")

    viewer.get_by_role("button", name="Switch to the dark theme").click()
    open_tab(viewer, "Subtasks")
    rows(viewer, "Subtasks").last.get_by_role("link").click()
    expect_focus(viewer, "#1 shard: 100%")
    assert page.url == notebook.as_uri()
    assert page.evaluate("[window.ran, document.querySelector('iframe').contentDocument]") == [None, None]


def test_an_empty_profile_is_explained(page, show):
    show(scenes.nothing(Problem("not_started", "The task has not started yet.")))
    expect(page.get_by_role("heading", name="This profile has no samples")).to_be_visible()
    expect(page.get_by_text("The task has not started yet.")).to_be_visible()

import random

from playwright.sync_api import expect

from coordinator.profile import compare
from coordinator.profile.select import VIEWS
from coordinator.report.exports import html
from rayflame_workers.protocol import AWAITING, Problem
from tests.report.page import scenes
from tests.report.page.reading import expect_focus, graph, open_tab, rows, spot
from tests.support.profiles import NODE, batch, frame, profile, row, task, trace, track

MARKUP = '</script><script>window.ran=1</script><img src=x onerror="ran=1"><!-- &amp; \u2028 größe 火'

PAGE_FIGURES = """async ([view, rayFrames]) => {
  const modules = ["profile", "weights", "tree"].map((name) => import(`rayflame/${name}.js`));
  const code = Object.assign({}, ...(await Promise.all(modules)));
  const profile = await code.readProfile(JSON.parse(document.getElementById("embedded-profile").text));
  const stacks = rayFrames ? profile.wholeStacks : profile.shownStacks;
  const weights = code.weigh(profile, profile.tracks, code.rowFilter(profile, view), stacks);
  const tree = code.buildTree(weights, null, false, null, "root");
  const nest = (branch) => ({
    name: branch.frame.name,
    value: branch.samples,
    seconds: branch.micros / 1e6,
    kind: branch.frame.kind,
    lines: [...code.linesOf(branch)]
      .map(([line, micros]) => [line, micros / 50000])
      .sort((a, b) => b[1] - a[1] || a[0] - b[0]),
    children: branch.children.map(nest).sort((a, b) => (a.name < b.name ? -1 : 1)),
  });
  const times = [...code.functionTimes(weights)].map(([f, t]) => [f.name, [t.self / 1e6, t.total / 1e6]]);
  return [nest(tree.root), Object.fromEntries(times)];
}"""


def test_the_page_computes_what_the_python_api_does(page, show):
    chance = random.Random(7)
    frames = [scenes.MAIN_LOOP, scenes.GET, scenes.LOADS, scenes.MATMUL, *(frame(f"f{n}") for n in range(9))]

    def any_row():
        stack = tuple((each, chance.randrange(4)) for each in chance.choices(frames, k=chance.randint(1, 5)))
        return row(stack, chance.randint(1, 9), chance.choice([0, 1, 3, 4, AWAITING]), chance.randrange(10))

    made = profile(batch(*(track(task(n, f"v{n % 3}"), *(any_row() for _ in range(25))) for n in range(8))))
    show(made)
    for view in VIEWS:
        tree, times = page.evaluate(PAGE_FIGURES, [view, False])
        assert tree == made.flame(view=view)
        assert times == {
            f.name: [f.self_seconds, f.total_seconds] for f in compare.functions(made, view=view)
        }
    assert page.evaluate(PAGE_FIGURES, ["full", True])[0] == made.flame(ray_frames=True)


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
    assert [url.rpartition("/")[2] for url in requested if not url.startswith("data:")] == ["profile.html"]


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

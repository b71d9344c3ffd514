"""Holds what the page works out from an address against what the Python API says."""

import json
import random
from dataclasses import astuple
from functools import partial
from pathlib import Path

import pytest

import coordinator
from coordinator.profile.select import VIEWS
from coordinator.report import viewer_data, viewer_outline
from coordinator.report.exports import html
from rayflame_workers.protocol import AWAITING
from tests.report.page import scenes
from tests.support.profiles import JOB, NODE, batch, frame, node_usage, profile, row, task, track

OTHER_JOB = "02000000"
SAMPLES = Path(__file__).parents[2] / "samples"

PAGE_FIGURES = """async (address) => {
  const names = ["address", "attempts_tab", "narrowing", "profile", "selection", "tree", "weights"];
  const code = Object.assign({}, ...(await Promise.all(names.map((name) => import(`rayflame/${name}.js`)))));
  const embedded = (name) => JSON.parse(document.getElementById(`embedded-${name}`).text);
  window.sides ??= await Promise.all(["profile", "baseline"].map((name) => code.readProfile(embedded(name))));
  const [profile, baseline] = window.sides;
  code.go(address, { replace: true });
  const other = address.against === "baseline" ? { profile: baseline, pairing: embedded("pairing") } : null;
  const selection = code.currentSelection(profile, other);
  const { scope, filter, weights, before, peers } = selection;
  const inSamples = (side) => ({ __proto__: side, weights: { ...weights, micros: weights.samples } });
  const nest = (branch) => ({
    name: branch.frame.name,
    value: branch.samples,
    seconds: branch.micros / 1e6,
    kind: branch.frame.kind,
    lines: [...code.linesOf(weights.isSampled ? { ...branch, sides: [inSamples(branch.sides[0])] } : branch)]
      .map(([at, samples]) => [at, weights.isSampled ? samples : null])
      .sort((a, b) => a[0] - b[0]),
    ...(before && { baseline_seconds: branch.before / 1e6 }),
    children: branch.children.map(nest).sort((a, b) => (a.name < b.name ? -1 : 1)),
  });
  const times = [...code.functionTimes(weights)].map(([f, t]) => [f.name, [t.self / 1e6, t.total / 1e6]]);
  const usage = (of) => [`${of.vertex.key} ${of.index}`, code.usageOf(profile, of.tracks, filter)];
  const load = (node) => [node.node_id, node.usage.flatMap((each) => [each.seconds, each.user, each.idle])];
  // As text, which Playwright passes on many times faster than objects.
  return JSON.stringify({
    tree: nest(code.buildTree(weights, before, false, null, "root").root),
    functions: Object.fromEntries(times),
    usage: Object.fromEntries(peers.map(usage)),
    attempts: code.attemptRows(selection).map(({ attempt }) => attempt.key).sort(),
    nodes: Object.fromEntries(code.nodesIn(profile, scope, filter).map(load)),
  });
}"""


def any_profile(seed, lines):
    """Two jobs with a vertex of the same name. `lines` has the `def`s of three namesakes and of `moved`."""
    chance = random.Random(seed)
    own = [*(frame("<lambda>", line=line) for line in lines[:3]), frame("moved", line=lines[3])]
    frames = [scenes.MAIN_LOOP, scenes.GET, scenes.MATMUL, *own, frame(f"only_in_{seed}")]

    def any_track(number):
        def any_row():
            stack = tuple(
                (each, chance.randrange(4)) for each in chance.choices(frames, k=chance.randint(1, 4))
            )
            state = chance.choice([0, 1, 3, 4, AWAITING])
            return row(stack, chance.randint(1, 9), state, first + chance.randrange(3))

        first, kind = number % 8, number % 3
        work = task(number % 12, ["work", "work", "load"][kind], [JOB, OTHER_JOB, JOB][kind], number // 12)
        return track(work, *(any_row() for _ in range(25)), user=chance.randint(1, 9), waiting=1.5)

    def on(node, numbers):
        return batch(*map(any_track, numbers), node=node, usage=node_usage(user=chance.random(), idle=9.5))

    return profile(on(NODE, range(12)), on(scenes.OTHER_NODE, range(12, 16)))


def on_the_page(page, **address):
    return json.loads(page.evaluate(PAGE_FIGURES, address))


def figures_of(tree, view="full"):
    """The critical view's samples are milliseconds, rounded for each row, so its lines' are not compared."""
    kept = {
        name: tree[name] for name in ("name", "value", "seconds", "kind", "baseline_seconds") if name in tree
    }
    lines = [[line, None if view == "critical" else samples] for line, samples in sorted(tree["lines"])]
    return {**kept, "lines": lines, "children": [figures_of(child, view) for child in tree["children"]]}


def agree(page, after, before, vertex=None, view="full", stretch=None):
    address = {"vertex": vertex, "view": view, **dict(zip(("from", "to"), stretch or (), strict=False))}
    if stretch:
        after, before = after.between(*stretch), before.between(*stretch)

    def shown(**more):
        return on_the_page(page, **address, **more)

    alone = shown(against="nothing")
    assert alone["tree"] == figures_of(after.flame(vertex, view=view), view)
    assert alone["functions"] == {
        f.name: [f.self_seconds, f.total_seconds] for f in after.functions(vertex, view=view)
    }
    subtasks = [
        (key, each)
        for key, owner in after.vertices.items()
        if vertex in (None, key)
        for each in owner.subtasks
    ]
    assert alone["usage"] == {
        f"{key} {each.index}": pytest.approx(astuple(each.usage), abs=1e-3) for key, each in subtasks
    }
    attempts = [attempt for _, each in subtasks for attempt in each.attempts]
    assert alone["attempts"] == sorted(
        f"{each.task_id}:{'' if each.number is None else each.number}" for each in attempts
    )
    nodes = {each.node_id for _, subtask in subtasks for each in subtask.tracks} if vertex else after.nodes
    assert alone["nodes"] == {
        node: pytest.approx(
            [n for each in after.nodes[node].usage for n in (each.seconds, each.user, each.idle)]
        )
        for node in nodes
    }
    difference = after.diff(before, vertex, view)
    if difference["baseline_seconds"]:
        assert shown(against="baseline")["tree"] == figures_of(difference, view)
    if vertex and len(subtasks) > 1:
        index = subtasks[0][1].index
        difference = after.diff_subtask(vertex, index, view)
        if difference["baseline_seconds"]:
            assert shown(against="rest", subtask=index)["tree"] == figures_of(difference, view)


def test_views_ranges_and_comparisons_are_those_of_the_api(page, show):
    # Two of the namesakes move to where another one was.
    after, before = any_profile(1, [9, 10, 11, 30]), any_profile(2, [8, 9, 10, 20])
    assert set(after.vertices) == {f"work@{JOB}", f"work@{OTHER_JOB}", "load"}
    show(after, baseline=before)
    for view in VIEWS:
        agree(page, after, before, view=view)
    for vertex in (None, *after.vertices):
        for stretch in (None, (1.2, 2.1), (3, 60)):
            agree(page, after, before, vertex, stretch=stretch)
    assert on_the_page(page, ray=1)["tree"] == figures_of(after.flame(ray_frames=True))


def test_the_graphs_of_an_outline_are_those_of_the_api(page, show, monkeypatch):
    monkeypatch.setattr(viewer_data, "MOST_LISTED_SUBTASKS", 0)
    monkeypatch.setattr(viewer_outline, "_FIRST_SUBTASKS", 1)
    monkeypatch.setattr(html, "viewer_data", partial(viewer_data.viewer_data, may_prune=True))
    after, before = any_profile(1, [9, 10, 11, 30]), any_profile(2, [8, 9, 10, 20])
    show(after, baseline=before)
    assert len(on_the_page(page)["usage"]) < sum(len(each.subtasks) for each in after.vertices.values())
    for view in VIEWS:
        shown = on_the_page(page, view=view, against="nothing")
        assert shown["tree"] == figures_of(after.flame(view=view), view)
    shown = on_the_page(page, vertex="load", against="baseline")
    assert shown["tree"] == figures_of(after.diff(before, "load"))
    part = after.between(1, 3)
    shown = on_the_page(page, vertex="load", subtask=0, against="rest", **{"from": 1, "to": 3})
    assert shown["tree"] == figures_of(part.diff_subtask("load", 0))


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.rayflame")), ids=lambda path: path.name)
def test_each_saved_sample_is_as_the_api_has_it(page, show, path):
    saved = coordinator.load(path)
    show(saved, baseline=saved)
    for vertex in (None, *saved.vertices):
        agree(page, saved, saved, vertex)
    agree(page, saved, saved, stretch=(0, saved.seconds / 2))


def test_a_chain_of_waits_is_that_of_the_api(page, show):
    show(scenes.chain(), baseline=scenes.starved())
    agree(page, scenes.chain(), scenes.starved(), view="critical")
    part = on_the_page(page, **{"view": "critical", "from": 1, "to": 3})["tree"]
    assert part == figures_of(scenes.chain().between(1, 3).flame(view="critical"), "critical")

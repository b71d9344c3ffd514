"""How fast the page draws and zooms very large profiles. Run as `python -m benchmarks.page [file] [served]`.

The profiles are synthetic. `file` opens an export with a large tree. `served` gets the default round of
1,000 nodes from the page's routes. Each time runs until the frame after the change has been produced.
"""

import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.report import Report
from benchmarks.scale import simulation
from coordinator.findings import find
from coordinator.report.exports import html
from rayflame_workers import protocol
from tests.report.page.stand_in import StandIn
from tests.support.browser import launch, open_page
from tests.support.profiles import batch, frame, profile, row, task, track

NODES = 1000
TREE_NODES = 100_000
SUBTASKS = 10_000
ROWS_PER_SUBTASK = 20
FUNCTIONS = 5_000
DEEPEST = 60
RUNS = 5

PRELUDE = """
const nextFrame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
window.drawn = (async () => {
  while (!document.querySelector("canvas")) await new Promise(requestAnimationFrame);
  await nextFrame();
  return performance.now();
})();
window.timed = async (action) => {
  await nextFrame();
  const [start, address] = [performance.now(), location.hash];
  action();
  await nextFrame();
  if (location.hash === address) throw new Error("The action changed nothing.");
  return performance.now() - start;
};
"""
CLICK_ROW = """(depth) => timed(() => {
  const canvas = document.querySelector("canvas");
  const { left, top } = canvas.getBoundingClientRect();
  canvas.dispatchEvent(new MouseEvent("click", { clientX: left + 1, clientY: top + depth * 22 + 11 }));
})"""
SEARCH = """(input) => timed(() => {
  input.value = "_1";
  input.dispatchEvent(new Event("input"));
})"""
CLICK = "(element) => timed(() => element.click())"


def large_tree():
    chance = random.Random(1)
    kinds = ("user", "library", "python")
    frames = [
        frame(f"function_{n}", f"package/module_{n % 200}.py", n + 1, kinds[n % 3]) for n in range(FUNCTIONS)
    ]
    stacks = [((frames[0], 2),)]
    paths = set(stacks)
    while len(paths) < TREE_NODES:
        parent = chance.choice(stacks)
        stack = parent[: chance.randint(len(parent) // 2 + 1, len(parent))]
        for callee in chance.choices(frames, k=min(chance.randint(1, 14), DEEPEST - len(stack))):
            stack = (*stack, (callee, callee.line + 1))
            paths.add(stack)
        stacks.append(stack)

    def rows(subtask):
        numbers = range(subtask * ROWS_PER_SUBTASK, (subtask + 1) * ROWS_PER_SUBTASK)
        return [row(stacks[n % len(stacks)], chance.randint(1, 9), n % 2, n % 10) for n in numbers]

    return profile(batch(*(track(task(n), *rows(n), user=2.5, waiting=2.5) for n in range(SUBTASKS))))


def many_subtasks():
    """The batches of the scale benchmark, in which almost every sample is a row of its own."""
    packer = protocol.BatchPacker()
    packed = [packer.pack(each) for each in simulation.node_batches(NODES, 5.0, waiting=False)]

    def from_node(number):
        unpacker, marks = protocol.BatchUnpacker(), (simulation.NODE_MARK.encode(), b"%08x" % number)
        return [unpacker.unpack(each.replace(*marks)) for each in packed]

    return profile(*(each for number in range(NODES) for each in from_node(number)))


def tab(page, name):
    return page.get_by_role("navigation", name="Tabs").get_by_role("link", name=name)


def opened(page, url):
    page.add_init_script(PRELUDE)
    page.goto(url)
    return page.evaluate("drawn")


def use(page, url, tabs):
    """Yields each action with its milliseconds."""
    yield "Open and draw", opened(page, url)
    for depth in (1, 2, 4, 6, 0):
        yield "Zoom", page.evaluate(CLICK_ROW, depth)
    other = "Search, invert or change the tab"
    yield other, page.get_by_role("searchbox").evaluate(SEARCH)
    yield other, page.get_by_label("Inverted").evaluate(CLICK)
    for name in tabs:
        yield other, tab(page, name).evaluate(CLICK)


def measure(report, browser, url, targets, tabs=("Top functions", "Subtasks"), runs=RUNS):
    times = defaultdict(list)
    for _ in range(runs):
        with open_page(browser) as page:
            for name, milliseconds in use(page, url, tabs):
                times[name].append(round(milliseconds))
    for name, values in times.items():
        median = f"median {statistics.median(values):.0f} ms"
        report.figure(f"  {name}, worst of {len(values)}", max(values) / 1000, "s", targets.get(name), median)


def file(report, browser):
    made, start = large_tree(), time.perf_counter()
    exported = html.render(made)
    print(f"A file of {len(exported) / 1e6:.1f} MB, with {TREE_NODES:,} tree nodes and {SUBTASKS:,} subtasks")
    report.figure("  Export, findings included", time.perf_counter() - start, "s")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.html")
        path.write_bytes(exported)
        measure(report, browser, path.as_uri(), {"Open and draw": 1, "Zoom": 0.1})


def served(report, browser):
    made = many_subtasks()
    print(f"Served, with {NODES * simulation.WORKERS:,} subtasks and {made.samples:,} samples")
    with StandIn() as server:
        url, start = server.put(made), time.perf_counter()
        made.derived(find)
        report.figure("  Findings, once for each profile", time.perf_counter() - start, "s")
        with open_page(browser) as page:
            report.figure("  Open and draw, the first time", opened(page, url) / 1000, "s", 2)
        measure(report, browser, url, {"Open and draw": 2, "Zoom": 0.1}, tabs=["Top functions"])
        print("The same, with all of it loaded")
        measure(report, browser, f"{url}&whole=1", {}, runs=1)


def main():
    parts = {"file": file, "served": served}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    report = Report()
    with launch() as browser:
        for name in sys.argv[1:] or parts:
            parts[name](report, browser)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())

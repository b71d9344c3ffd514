"""How fast the page draws and zooms a very large profile. Run as `python -m benchmarks.page`.

The profile is synthetic. The browser opens its exported file, and each time runs until the frame after
the change has been produced.
"""

import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from coordinator.report.exports import html
from tests.support.browser import launch, open_page
from tests.support.profiles import batch, frame, profile, row, task, track

TREE_NODES = 100_000
SUBTASKS = 10_000
ROWS_PER_SUBTASK = 20
FUNCTIONS = 5_000
DEEPEST = 60
RUNS = 5
TARGET_MILLISECONDS = {"open and draw": 1000, "zoom": 100}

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
  input.value = "function_12";
  input.dispatchEvent(new Event("input"));
})"""
CLICK = "(element) => timed(() => element.click())"


def large_profile():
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


def tree_size(tree):
    nodes = [tree]
    for node in nodes:
        nodes += node["children"]
    return len(nodes)


def measure(page, url):
    page.add_init_script(PRELUDE)
    page.goto(url)
    yield "open and draw", page.evaluate("drawn")
    for depth in (1, 2, 4, 6, 0):
        yield "zoom", page.evaluate(CLICK_ROW, depth)
    yield "search", page.get_by_role("searchbox").evaluate(SEARCH)
    yield "invert", page.get_by_label("Inverted").evaluate(CLICK)
    for tab in ("Top functions", "Subtasks"):
        link = page.get_by_role("navigation", name="Tabs").get_by_role("link", name=tab)
        yield f"{tab.lower()} tab", link.evaluate(CLICK)


def main():
    made = large_profile()
    start = time.perf_counter()
    exported = html.render(made)
    print(f"Exported {len(exported) / 1e6:.1f} MB in {time.perf_counter() - start:.1f} s, findings included")
    print(f"{tree_size(made.flame()):,} tree nodes, {SUBTASKS:,} subtasks, {made.samples:,} samples")
    times = {}
    with tempfile.TemporaryDirectory() as folder, launch() as browser:
        path = Path(folder, "large.html")
        path.write_bytes(exported)
        for _ in range(RUNS):
            with open_page(browser) as page:
                for name, milliseconds in measure(page, path.as_uri()):
                    times.setdefault(name, []).append(milliseconds)
    for name, values in times.items():
        target = f"   target {TARGET_MILLISECONDS[name]} ms" if name in TARGET_MILLISECONDS else ""
        print(f"{name:18} median {statistics.median(values):4.0f} ms   worst {max(values):4.0f} ms{target}")
    return any(max(times[name]) > target for name, target in TARGET_MILLISECONDS.items())


if __name__ == "__main__":
    sys.exit(main())

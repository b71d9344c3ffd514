"""Profiles the demo's job and the walk-through's, and takes the manual's pictures of their pages.

python -m docs.take_pictures [FOLDER]

A FOLDER keeps the two profiles. One that is there already is not taken again.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import coordinator
from coordinator.cli.demo import job
from tests.support.browser import launch, open_page
from tests.support.clusters import ROOT, local_cluster, offline_process_environment
from tests.support.manual import DOCS

WIDTH = 1280


def profile_the_demo(path: Path) -> None:
    with local_cluster(nodes=1, cpus=4), tempfile.TemporaryDirectory() as signs:
        _running = job.start(Path(signs))
        coordinator.profile_task("shard").save(path)


def record_the_walk_through(path: Path) -> None:
    command = [sys.executable, "-m", "coordinator", "run", "-o", path, ROOT / "examples" / "scoring.py"]
    with offline_process_environment() as environment:
        subprocess.run(command, env=environment, check=True)


def page_of(path: Path, take_profile) -> str:
    if not path.exists():
        take_profile(path)
    coordinator.load(path).save(path.with_suffix(".html"))
    return path.with_suffix(".html").as_uri()


def main(folder: Path) -> None:
    demo = page_of(folder / "demo.rayflame", profile_the_demo)
    scoring = page_of(folder / "before.rayflame", record_the_walk_through)
    with launch() as browser, open_page(browser, viewport={"width": WIDTH, "height": 560}) as page:

        def take(name: str, first: str, last: str, height: int = sys.maxsize) -> None:
            """From the top of one element to the bottom of another."""
            page.evaluate("new Promise(requestAnimationFrame).then(() => scrollTo(0, 0))")
            page.mouse.move(0, 0)
            top, end = (page.locator(each).first.bounding_box() for each in (first, last))
            height = min(height, end["y"] + end["height"] - top["y"] + 24)
            clip = {"x": 0, "y": max(top["y"] - 12, 0), "width": WIDTH, "height": height}
            page.screenshot(path=DOCS / name, full_page=True, clip=clip)

        page.goto(f"{demo}#vertex=shard")
        take("page.png", ".top", ".workspace")
        page.goto(scoring)
        take("pictures/walk-through-answer.png", ".top", ".flame", height=720)
        page.get_by_text("Show the line").click()
        take("pictures/walk-through-line.png", ".workspace", "[aria-label='Hot lines']")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(*sys.argv[1:] or [scratch]).resolve())

"""A real browser for tests and benchmarks. To use the fixtures, import `browser` and `page`."""

import functools
import os
import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.jobs import wait_for
from tests.support.needs import missing

BROWSER = os.environ.get("RAYFLAME_TEST_BROWSER", "chromium").strip().lower()
PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
NO_BACKGROUND_TRAFFIC = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
PATIENCE_MILLISECONDS = 90_000  # waits end on their condition, so this costs time only in a failure


def _launch_chromium(playwright):
    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    if program is None:
        missing("Chromium is not on the PATH")
    return playwright.chromium.launch(executable_path=program, args=NO_BACKGROUND_TRAFFIC)


def _launch_firefox(playwright):
    """The system's own, over WebDriver BiDi. It looks up no name, so its services cannot call home."""
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if program is None:
        missing("Firefox is not on the PATH")
    prefs = {"network.dns.disabled": True, "dom.ipc.processPrelaunch.enabled": False}
    return playwright.firefox.launch(
        channel="moz-firefox",
        executable_path=program,
        firefox_user_prefs=prefs,
        downloads_path=_firefox_downloads().name,
    )


@functools.cache
def _firefox_downloads():
    return tempfile.TemporaryDirectory(prefix="downloads-")


@contextmanager
def launch():
    try:
        from playwright.sync_api import expect, sync_playwright
    except ImportError:
        missing("playwright is not installed")
    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    start = {"chromium": _launch_chromium, "firefox": _launch_firefox}[BROWSER]
    with sync_playwright() as playwright, start(playwright) as launched:
        _keep_idle()
        yield launched


def _keep_idle():
    """Linux shares the cores between sessions first, and a browser starts one of its own."""
    if hasattr(os, "SCHED_IDLE") and os.sched_getscheduler(0) == os.SCHED_IDLE:
        for child in psutil.Process().children(recursive=True):
            with suppress(OSError):
                if os.getsid(child.pid) == child.pid:
                    Path(f"/proc/{child.pid}/autogroup").write_text("19")


@contextmanager
def open_page(launched, **options):
    """A page with cookies of its own. An uncaught error or a breach of its policy fails the block."""
    faults = []

    def note_breach(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    with launched.new_context(**{"viewport": {"width": 1440, "height": 1000}, **options}) as context:
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        opened = context.new_page()
        opened.on("pageerror", lambda error: faults.append(error.stack or error.message))
        opened.on("console", note_breach)
        yield opened
    assert not faults, "\n".join(faults)


def download(control):
    """Clicks it, and gives the name and the bytes of the file that the browser saves."""
    if BROWSER == "chromium":
        with control.page.expect_download() as started:
            control.click()
        return started.value.suggested_filename, started.value.path().read_bytes()
    # Playwright is not told of a download from a script in Firefox. The file is empty until it is whole.
    folder = Path(_firefox_downloads().name)
    control.click()
    (saved,) = wait_for(
        lambda: [each for each in folder.iterdir() if each.suffix != ".part" and each.stat().st_size]
    )
    content = saved.read_bytes()
    saved.unlink()
    return saved.name, content


# Not for the session: while Playwright runs it holds this thread's event loop, and `asyncio.run` fails.
@pytest.fixture(scope="module")
def browser():
    with launch() as launched:
        yield launched


@pytest.fixture
def page(browser):
    with open_page(browser) as opened:
        yield opened

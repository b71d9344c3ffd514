"""Ray's links answer before the dashboard gives up on them, however long the agents take to start."""

import asyncio

import pytest
from aiohttp.test_utils import TestClient, TestServer

from coordinator.remote.metrics import Durations
from coordinator.remote.settings import Settings
from coordinator.web import dashboard
from coordinator.web.link import Site
from coordinator.web.login import LoginCodes
from coordinator.web.server import make_app

PROFILE = "cpu_profile?duration=20&format=raw"


class Slow:
    """A coordinator that never answers one kind of call."""

    settings = Settings(allow_get=True)

    def __init__(self, stuck, samples):
        self.stuck = stuck
        self.answers = {
            "begin": "1234",
            "status": {"samples": samples, "seconds": 16.2},
            "query": b"main;spin 7",
        }

    async def call(self, method, *_):
        if method.__name__ == self.stuck:
            await asyncio.Event().wait()
        return self.answers.get(method.__name__)


def ask(path, stuck, samples=7):
    async def get():
        site = Site(Slow(stuck, samples), Durations(), LoginCodes(), False, None)
        async with TestClient(TestServer(make_app(site))) as client:
            response = await client.get(f"/dashboard/task/{path}&task_id={'a' * 48}")
            return response.status, response.headers.get("X-Rayflame-Cut", ""), await response.text()

    return asyncio.run(get())


@pytest.fixture
def hurry(monkeypatch):
    return lambda name: monkeypatch.setattr(dashboard, name, 0.05)


def test_a_round_that_ends_in_time_is_whole():
    assert ask(PROFILE, None) == (200, "", "main;spin 7")


def test_a_late_round_gives_what_it_has_and_says_so(hurry):
    hurry("_CUT_SECONDS")
    status, mark, body = ask(PROFILE, "wait")
    assert (status, body) == (200, "main;spin 7")
    assert "first 16 s of 20 s" in mark and "profiles/1234/export" in mark
    status, _, body = ask(PROFILE, "wait", samples=0)
    assert status == 503 and "profiles/1234/export" in body


@pytest.mark.parametrize(("path", "stuck"), [(PROFILE, "begin"), (PROFILE, "query"), ("traceback?", "dump")])
def test_a_silent_coordinator_is_reported_in_time(hurry, path, stuck):
    hurry("_REPLY_SECONDS")
    status, _, body = ask(path, stuck)
    assert status == 503 and "30 s" in body

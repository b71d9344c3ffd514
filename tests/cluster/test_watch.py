"""The watch on a real cluster, as its user meets it."""

import json
import queue
import subprocess
import sys
import time

import pytest
import ray
from aiohttp import web

import coordinator
from tests.support import faults
from tests.support.clusters import on
from tests.support.jobs import wait_for
from tests.support.serving import serving

SECRET = "T0K3N"


@pytest.fixture
def webhook():
    """Gives its URL, and a queue of what is posted there."""
    posts = queue.Queue()

    async def receive(request):
        posts.put(await request.json())
        return web.Response()

    app = web.Application()
    app.router.add_post(f"/{SECRET}", receive)
    with serving(app) as port:
        yield f"http://127.0.0.1:{port}/{SECRET}", posts


def fetch_batch():
    time.sleep(0.05)


def refresh_token(gate):
    while not gate.is_open():
        time.sleep(0.2)


@ray.remote
class Rank:
    def step(self, gate=None):
        fetch_batch()
        if gate:
            refresh_token(gate)


def rayflame(*arguments):
    command = [sys.executable, "-m", "coordinator", *arguments, "--address", coordinator.start().url]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_hang_is_told_with_its_line_and_kept_past_a_killed_coordinator(watching, webhook, gate, http):
    url, posts = webhook
    ranks = [Rank.options(**on(node)).remote() for node in (0, 1)]
    ray.get([rank.step.remote() for rank in ranks])
    coordinator.watch(notify=url)
    began = time.time()

    def has_learnt_the_steps():
        steps = [rank.step.remote() for rank in ranks for _ in range(20)]
        try:
            seen = coordinator.look_back(began, target="Rank.step").vertices["Rank.step"].subtasks
        except coordinator.TargetNotFound:
            seen = []
        ray.get(steps)
        return len(seen) == 2 and all(each.samples >= 40 for each in seen)  # a half second has five

    wait_for(has_learnt_the_steps)
    hung = ranks[1].step.remote(gate)
    assert "refresh_token" in posts.get(timeout=60)["text"]

    (incident,) = [each for each in coordinator.incidents() if each.started > began]
    first = incident.profile().findings[0]
    assert (incident.kind, incident.ended, incident.message) == ("stall", None, first.message)
    assert (first.frame.split()[0], first.line) == (
        "refresh_token",
        refresh_token.__code__.co_firstlineno + 2,
    )

    faults.own_process("Coordinator").kill()
    gate.open()
    ray.get(hung)
    assert "is over" in posts.get(timeout=60)["text"]  # nobody has asked for the coordinator

    past = coordinator.look_back(began, target="Rank.step")
    assert {"fetch_batch", "refresh_token"} <= {each.name.split()[0] for each in past.functions()}
    assert {"not_watched", "incident"} & {problem.cause for problem in past.problems}
    listed = rayflame("incidents", "--since", str(began))
    assert incident.id in listed and "over after" in listed
    assert SECRET not in listed + json.dumps(http.get("api/timeline"))

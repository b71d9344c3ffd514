"""A real leak and a real death, from the request to the sentence."""

import os
import signal
import time

import numpy as np
import pytest
import ray

import coordinator
from tests.support.clusters import on

RATE = 20 * 2**20


@ray.remote
class Player:
    def __init__(self, keeps):
        self.keeps, self.games, self.began, self.size = keeps, [], None, 0

    def __repr__(self):
        return f"Player(keeps={self.keeps})"

    def archive(self):
        """Goes by the clock, so that its rate is the same on a busy machine."""
        self.began = self.began or time.monotonic()
        for _ in range(20):
            size = int((time.monotonic() - self.began) * RATE) - self.size
            self.games[len(self.games) * self.keeps :] = [np.ones(size, np.uint8)]
            self.size += size
            time.sleep(0.01)

    def play(self):
        self.archive()
        time.sleep(0.15)
        return os.getpid()


def test_a_leak_is_named_while_it_runs_and_when_it_has_been_killed(http):
    players = [Player.options(**on(1)).remote(keeps) for keeps in (False, True)]
    ray.get([each.__ray_ready__.remote() for each in players])
    with coordinator.record(interval=0.02) as recording:
        until = time.monotonic() + 6
        while time.monotonic() < until:
            _, pid = ray.get([each.play.remote() for each in players])
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(ray.exceptions.RayActorError):
            ray.get(players[1].play.remote())
    profile = recording.profile

    first, alive = profile.findings[0], profile.between(0, 5).findings[0]
    subtasks = {each.label: each for each in profile.vertices["Player.play"].subtasks}
    leaker, peer = (subtasks[f"Player(keeps={keeps})"] for keeps in (True, False))
    for finding in first, alive:
        assert (finding.kind, finding.subtask) == ("memory_growth", leaker.index)
        assert finding.frame.startswith("Player.archive ")
        assert finding.figures["bytes_per_second"] == pytest.approx(RATE, rel=0.3)
    assert ("died_at" in first.figures, "Ray kills a worker" in alive.message) == (True, True)
    growth = leaker.memory.end - leaker.memory.start
    assert growth > 4 * RATE > 2 * (peer.memory.peak - peer.memory.start)
    tree = http.get(
        f"api/profiles/{profile.id}/flame", view="memory", vertex="Player.play", subtask=leaker.index
    )
    assert tree["bytes"] == pytest.approx(growth, rel=0.2)

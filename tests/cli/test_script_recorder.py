"""The recorder saves its latest copy when the cluster dies under it, and leaves calls unanswered."""

import socket
import threading

import coordinator
from coordinator.cli import script_recorder
from coordinator.remote.settings import Settings
from tests.support.clusters import ROOT

SAMPLE = ROOT / "tests" / "samples" / "v1.rayflame"


class DyingService:
    """It answers until it has given one copy."""

    def __init__(self, history):
        self._settings = Settings(history=str(history))
        self.has_given_a_copy = False
        self.is_dead = False

    def _link(self, profile_id):
        return "a link"

    def _ask(self, method, *_):
        if self.has_given_a_copy:
            self.is_dead = True
            threading.Event().wait()
        self.has_given_a_copy = method.__name__ == "query"
        status = {"state": "sampling", "seconds": 1.0}
        return {"begin_recording": "1234", "status": status, "query": SAMPLE.read_bytes()}[method.__name__]


def test_the_latest_copy_is_saved_and_marked(tmp_path, monkeypatch):
    service = DyingService(tmp_path / "history")
    monkeypatch.setattr(script_recorder.own_job, "join", lambda *_: None)
    monkeypatch.setattr(script_recorder, "open_driver", lambda always: None)
    monkeypatch.setattr(script_recorder, "connect", lambda _: service)
    monkeypatch.setattr(script_recorder, "answers", lambda _: not service.is_dead)
    for pause in ("_COPY_SECONDS", "_WATCH_SECONDS", "_SLOWEST_REPORT_SECONDS"):
        monkeypatch.setattr(script_recorder, pause, 0.01)
    path = tmp_path / "job.rayflame"
    order = script_recorder.Order(str(path), "job", ".", "rayflame", 0.01, "", "", "01000000", True, {})

    ours, scripts = socket.socketpair()
    with ours, scripts:
        script_recorder._serve(order, ours)

    (kept,) = (tmp_path / "history").iterdir()
    for profile in map(coordinator.load, (path, kept)):
        assert profile.samples == coordinator.load(SAMPLE).samples
        assert profile.problems[-1].cause == "recording_cut"

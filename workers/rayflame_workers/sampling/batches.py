"""Turns a round's cuts into the batches that go to the coordinator."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from weakref import WeakKeyDictionary

from rayflame_workers.attribution.naming import is_selected
from rayflame_workers.attribution.process import REMARKS, Process
from rayflame_workers.attribution.traces import Activity
from rayflame_workers.meters.cpu import KernelShare, NodeMeter
from rayflame_workers.protocol import (
    AWAITING,
    Problem,
    SampleBatch,
    SampleRequest,
    TrackId,
    TrackPart,
    Work,
    new_rows,
    pack_traces,
)
from rayflame_workers.ray_private.cluster import Cluster
from rayflame_workers.readers.inside import InsideReader
from rayflame_workers.sampling.sampler import Cut, Page
from rayflame_workers.sampling.tally import AWAIT_SCAN_TASKS, Cell, Key, Ledger
from rayflame_workers.sampling.works import Works

_THREADED_LIBRARIES = ("train", "tune", "serve")


class BatchMaker:
    def __init__(self, request: SampleRequest, node_id: str, cluster: Cluster, works: Works) -> None:
        self._request = request
        self._node_id = node_id
        self._cluster = cluster
        self._works = works
        self._sequence = count()
        self._meter = NodeMeter()
        self._kernel_shares: WeakKeyDictionary[Process, KernelShare] = WeakKeyDictionary()
        self._problems: dict[Problem, bool] = {}  # and whether each has been sent

    def selected_work(self, process: Process, ledger: Ledger) -> Work | None:
        work = self._works.work(process, ledger)
        if work is None or not is_selected(self._request.selection, work):
            return None
        return work

    def note(self, problem: Problem) -> None:
        self._problems.setdefault(problem._replace(node_id=self._node_id), False)

    def watch(self, processes: Sequence[Process]) -> None:
        """Call it often: what it looks at is gone once a task or a process ends."""
        selection = self._request.selection
        for process in processes:
            if process not in self._kernel_shares:
                self._kernel_shares[process] = KernelShare(process.pid)
            problem, executor = process.problem, process.executor
            if problem is None or problem.cause in REMARKS:
                continue
            if selection.actor_id not in (None, executor.actor_id):
                continue
            running = self._cluster.running_tasks(executor) if executor.busy else []
            named = [task_id for task_id in running if task_id in (selection.task_ids or running)]
            is_asked_whole = not (selection.task_ids or selection.vertex)
            is_wanted = named or (is_asked_whole and (executor.actor_id or executor.is_driver))
            if is_wanted and all(each.message != problem.message for each in self._problems):
                self.note(problem._replace(task_id=named[0] if named else None))

    def make(self, cut: Cut, samplers: Sequence[str] = ()) -> SampleBatch:
        activities: dict[Activity, int] = {}
        rows = new_rows()
        tracks: list[TrackPart] = []
        running: set[str] = set()
        used = set(samplers)
        for page in cut.pages:
            for work, part, ledger in self._parts(page):
                if ledger in page.running:
                    running.add(work.lease_key)
                if not ledger.cells:
                    continue
                for (activity, state, slot), (samples, micros) in ledger.cells.items():
                    stack = activities.setdefault(activity, len(activities))
                    rows.extend((stack, state, slot, samples, min(micros, 2**32 - 1)))
                tracks.append(part)
                used.add("inside" if isinstance(page.tally.process.reader, InsideReader) else "outside")
        if cut.throttled:
            message = f"The agent lowered its rate to stay within {self._request.cpu_budget:g} cores."
            self.note(Problem("rate_lowered", message + " Raise `interval` or `cpu_budget`."))
        problems = [problem for problem, sent in self._problems.items() if not sent]
        self._problems = dict.fromkeys(self._problems, True)
        return SampleBatch(
            self._request.round_id,
            self._node_id,
            self._request.stream,
            next(self._sequence),
            cut.final,
            b"".join(activity.key for activity in activities),
            pack_traces([activity.trace for activity in activities]),
            rows.tobytes(),
            tracks,
            list(running),
            problems,
            list(used),
            cut.effort,
            self._meter.take(cut.elapsed),
        )

    def _parts(self, page: Page) -> list[tuple[Work, TrackPart, Ledger]]:
        process, request = page.tally.process, self._request
        parts = []
        kernel_share = None
        for ledger in page.ledgers:
            work = self.selected_work(process, ledger)
            if work is None:
                continue
            if work.kind in _THREADED_LIBRARIES and not (request.dump or request.selection.task_ids):
                ledger.cells = without_library_waits(ledger.cells)
                if not ledger.cells:
                    continue
            if kernel_share is None:
                meter = self._kernel_shares.get(process) or KernelShare(process.pid)
                kernel_share = meter.take()
            parts.append((work, _track_part(work, process.pid, ledger, kernel_share), ledger))
        if parts and process.problem and process.problem.cause in REMARKS:
            self.note(process.problem)
        if parts and page.tally.scanned_subset:
            message = f"An actor has over {AWAIT_SCAN_TASKS} suspended coroutines, so the `awaiting` view"
            self.note(Problem("awaiting_estimated", message + " scales up a random subset of them."))
        return parts


def without_library_waits(cells: dict[Key, Cell]) -> dict[Key, Cell]:
    """Train, Tune and Serve keep calls open that only wait for the user's code on another thread."""
    return {key: cell for key, cell in cells.items() if key[0].has_own_code or not key[0].waits}


def _track_part(work: Work, pid: int, ledger: Ledger, kernel_share: float) -> TrackPart:
    role = ledger.owner.role
    if work.kind in _THREADED_LIBRARIES and role == "thread" and _runs_users_code(ledger):
        role = "task"
    seconds = sum(micros for (_, state, _), (_, micros) in ledger.cells.items() if state != AWAITING) / 1e6
    own, queued, native = ledger.cpu_ns / 1e9, ledger.queued_ns / 1e9, max(ledger.native_ns, 0) / 1e9
    cpu = own + native
    times = (cpu * (1 - kernel_share), cpu * kernel_share, queued, max(seconds - own - queued, 0.0), native)
    return TrackPart(TrackId(work, pid, ledger.tid, ledger.thread, role), len(ledger.cells), *times)


def _runs_users_code(ledger: Ledger) -> bool:
    """A library's own thread that calls into the user's code, unlike a thread that the user started."""
    return any(activity.entered_through_ray for activity, _, _ in ledger.cells)

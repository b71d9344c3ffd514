"""Turns a round's cuts into the batches that go to the coordinator."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count
from weakref import WeakKeyDictionary

from rayflame_workers.attribution.naming import is_selected
from rayflame_workers.attribution.process import REMARKS, Process
from rayflame_workers.attribution.traces import NOT_READ, Activity
from rayflame_workers.cpython.stacks import MAX_DEPTH
from rayflame_workers.meters.cpu import KernelShare, NodeMeter
from rayflame_workers.protocol import (
    AWAITING,
    NO_WAIT,
    STATE_UNKNOWN,
    Problem,
    Row,
    SampleBatch,
    SampleRequest,
    TrackId,
    TrackPart,
    Work,
    as_columns,
    pack_traces,
)
from rayflame_workers.readers.inside import InsideReader
from rayflame_workers.sampling.levels import pack_levels
from rayflame_workers.sampling.round import Cut, Page
from rayflame_workers.sampling.survey import Survey
from rayflame_workers.sampling.tally import NAMED_CALLS, Cell, Key, Ledger
from rayflame_workers.sampling.works import Works

_THREADED_LIBRARIES = ("train", "tune", "serve")
_MOST_MICROS = 2**32 - 1
_TOLERABLE_UNREAD_SHARE = 0.005
_TOLERABLE_UNREAD_SAMPLES = 2
_UNTIMED = AWAITING | STATE_UNKNOWN  # these add nothing to a thread's `waiting`


class BatchMaker:
    def __init__(self, request: SampleRequest, node_id: str, survey: Survey, works: Works) -> None:
        self._request = request
        self._node_id = node_id
        self._survey = survey
        self._task_ids = frozenset(request.selection.task_ids)  # there may be thousands
        self._selection = request.selection._replace(task_ids=())
        self._works = works
        self._sequence = count()
        self._meter = NodeMeter()
        self._kernel_shares: WeakKeyDictionary[Process, KernelShare] = WeakKeyDictionary()
        self._problems: dict[Problem, bool] = {}  # and whether each has been sent

    def selected_work(self, process: Process, ledger: Ledger) -> Work | None:
        work = self._works.work(process, ledger)
        if work is None or not is_selected(self._selection, work):
            return None
        return work if not self._task_ids or work.task_id in self._task_ids else None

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
            if any(each.message == problem.message for each in self._problems):
                continue
            is_asked_whole = not (selection.task_ids or selection.vertex)
            running = self._survey.running_tasks(executor) if executor.busy else []
            named = [task_id for task_id in running if task_id in (self._task_ids or running)]
            if named or (is_asked_whole and (executor.actor_id or executor.is_driver)):
                self.note(problem._replace(task_id=named[0] if named else None))

    def make(self, cut: Cut, samplers: Sequence[str] = ()) -> SampleBatch:
        activities: dict[Activity, int] = {}
        waits = {NO_WAIT: 0}
        rows: list[Row] = []
        tracks: list[TrackPart] = []
        running: set[str] = set()
        used = set(samplers)
        for page in cut.pages:
            for work, part, ledger in self._parts(page):
                if ledger in page.running:
                    running.add(work.lease_key)
                if not ledger.cells:
                    continue
                cells = [(key, row) for key, cell in ledger.cells.items() for row in _in_rows(*cell)]
                for (activity, state, slot, wait), (samples, micros) in cells:
                    stack = activities.setdefault(activity, len(activities))
                    rows.append((stack, state, slot, waits.setdefault(wait, len(waits)), samples, micros))
                tracks.append(part._replace(row_count=len(cells)))
                used.add("inside" if isinstance(page.tally.process.reader, InsideReader) else "outside")
        points, steps = pack_levels(cut.levels, lambda each: activities.setdefault(each, len(activities)))
        gauges = [
            each.gauge._replace(label=self._works.label(each.executor)) if each.executor else each.gauge
            for each in cut.levels
        ]
        if any(len(activity.trace) > MAX_DEPTH for activity in activities):
            message = f"Stacks deeper than {MAX_DEPTH:,} frames are cut, and end in `[deeper frames cut]`."
            self.note(Problem("stacks_cut", message + " Their time is all there, but not their last frames."))
        for problem in cut.problems:
            self.note(problem)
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
            as_columns(rows),
            tracks,
            list(running),
            problems,
            list(used),
            cut.effort,
            self._meter.take(cut.elapsed, cut.monitor),
            list(waits),
            gauges,
            points,
            steps,
        )

    def _parts(self, page: Page) -> list[tuple[Work, TrackPart, Ledger]]:
        process, request = page.tally.process, self._request
        parts = []
        meter = self._kernel_shares.get(process) or KernelShare(process.pid)
        kernel_share = meter.take(sum(ledger.cpu_ns + ledger.native_ns for ledger in page.ledgers) / 1e9)
        for ledger in page.ledgers:
            work = self.selected_work(process, ledger)
            if work is None:
                continue
            is_exact = request.dump or self._task_ids or work.task_id in request.selection.focus
            if work.kind in _THREADED_LIBRARIES and ledger.cells and not is_exact:
                ledger.cells = without_library_waits(ledger.cells)
                if not ledger.cells:
                    continue
            parts.append((work, _track_part(work, process.pid, ledger, kernel_share), ledger))
        if parts and process.problem and process.problem.cause in REMARKS:
            self.note(process.problem)
        # The inside sampler's own problem says what it cannot see.
        if not isinstance(process.reader, InsideReader) and _is_often_unread([each for *_, each in parts]):
            message = f"Some stacks of process {process.pid} could not be read, mostly because they changed"
            remedy = "too fast. Their time is all there, under `[stack not readable]`."
            self.note(Problem("stacks_unreadable", f"{message} {remedy}"))
        if parts or self._task_ids:
            for problem in _coroutine_problems(page, self._request.dump):
                self.note(problem)
        return parts


def _is_often_unread(ledgers: list[Ledger]) -> bool:
    cells = [cell for ledger in ledgers for cell in ledger.cells.items()]
    unread = sum(cell[0] for key, cell in cells if key[0].trace[-1][0] is NOT_READ)
    if unread <= _TOLERABLE_UNREAD_SAMPLES:
        return False
    return unread > _TOLERABLE_UNREAD_SHARE * sum(cell[0] for _, cell in cells)


def _coroutine_problems(page: Page, is_dump: bool) -> Iterator[Problem]:
    actor = f"The async actor in process {page.tally.process.pid}"
    if page.tally.has_unread:
        message = f"{actor} has more suspended coroutines than could be read in time. Those that were not"
        remedy = "are counted as `[coroutines not read]`, and a named call may be among them. Ask again."
        yield Problem("awaiting_estimated", f"{message} {remedy}")
    elif page.tally.has_remembered:
        message = f"{actor} has too many suspended coroutines to read at once, so they are read in turns,"
        remedy = "Name a call to follow it exactly." if not is_dump else "Some are a few seconds old."
        yield Problem("awaiting_estimated", f"{message} and each counts where it was last seen. {remedy}")
    if any(ledger.is_pool for ledger in page.ledgers):
        message = (
            f"{actor} has over {NAMED_CALLS} calls that wait in one place. All are counted, but only the"
        )
        yield Problem("calls_folded", f"{message} oldest are listed as attempts. A dump lists every one.")


def _in_rows(samples: int, micros: int) -> list[tuple[int, int]]:
    """A crowd of coroutines has more microseconds than one row holds."""
    rows = micros // _MOST_MICROS + 1
    return [((samples + row) // rows, (micros + row) // rows) for row in range(rows)]


def without_library_waits(cells: dict[Key, Cell]) -> dict[Key, Cell]:
    """Train, Tune and Serve keep calls open that only wait for the user's code on another thread."""
    return {key: cell for key, cell in cells.items() if key[0].has_own_code or not key[0].waits}


def _track_part(work: Work, pid: int, ledger: Ledger, kernel_share: float) -> TrackPart:
    role = ledger.owner.role
    if work.kind in _THREADED_LIBRARIES and role == "thread" and _runs_users_code(ledger):
        role = "task"
    seconds = (
        sum(micros for (_, state, _, _), (_, micros) in ledger.cells.items() if not state & _UNTIMED) / 1e6
    )
    own, queued, native = ledger.cpu_ns / 1e9, ledger.queued_ns / 1e9, max(ledger.native_ns, 0) / 1e9
    cpu = own + native
    times = (cpu * (1 - kernel_share), cpu * kernel_share, queued, max(seconds - own - queued, 0.0), native)
    return TrackPart(TrackId(work, pid, ledger.tid, ledger.thread, role), len(ledger.cells), *times)


def _runs_users_code(ledger: Ledger) -> bool:
    """A library's own thread that calls into the user's code, unlike a thread that the user started."""
    return any(activity.entered_through_ray for activity, *_ in ledger.cells)

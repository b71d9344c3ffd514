"""The one pass over a profile's rows, whose sums every kind of finding works from."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from coordinator.findings.finding import Finding
from coordinator.profile.model import Attempt, ProfileData, Subtask, Track, Vertex
from coordinator.profile.places import Place, Places
from coordinator.profile.stacks import Location
from coordinator.profile.wording import harmless, subtask_name
from rayflame_workers.protocol import AWAITING, IN_LOOP, ON_CPU, SLOT_SECONDS, WANTS_GIL

ACTIVE = ON_CPU | WANTS_GIL  # a thread with neither bit is blocked

Process = tuple[str, int]  # node id, pid


@dataclass(slots=True, eq=False)
class Activity:
    """One subtask. The sums cover the user's code in the work itself, without helper threads."""

    key: str
    vertex: Vertex
    subtask: Subtask
    places: dict[Place, int] = field(default_factory=dict)  # samples
    call_seconds: list[float] = field(default_factory=list)  # as sampled, for each attempt
    samples: int = 0
    blocked: int = 0  # samples
    seconds: float = 0.0
    start: float = float("inf")  # seconds into the window, to the bucket
    end: float = 0.0

    @property
    def name(self) -> str:
        return subtask_name(self.vertex, self.subtask)

    def finding(self, kind: str, place: Place, at: Location, message: str, **figures: float) -> Finding:
        """`at` is the step of the place's path that the finding names."""
        frame = place.table.frames[at.frame].name
        node_id = self.subtask.tracks[-1].node_id
        return Finding(
            kind, self.key, self.subtask.index, frame, harmless(message), at.line, node_id, figures
        )


class Strand(NamedTuple):
    """A track, with what it belongs to."""

    activity: Activity
    attempt: Attempt | None
    track: Track


class Survey:
    def __init__(self, profile: ProfileData) -> None:
        self.profile = profile
        self.places = Places(profile.stacks)
        self.activities: dict[str, list[Activity]] = {}  # by vertex; without remainders and Ray's own
        # By vertex, in microseconds: where any thread ran, and where the work itself was blocked.
        self.running: dict[str, dict[Place, int]] = {}
        self.blocked: dict[str, dict[Place, int]] = {}
        self.processes: dict[Process, list[Strand]] = defaultdict(list)
        self.gil_waits: Counter[Process] = Counter()  # samples
        self.loops: dict[Process, None] = {}  # those in which the user's code ran on an event loop
        for key, vertex in profile.vertices.items():
            self.running[key], self.blocked[key] = defaultdict(int), defaultdict(int)
            activities = [self._read(Activity(key, vertex, subtask)) for subtask in vertex.subtasks]
            self.activities[key] = [each for each in activities if each.samples and not each.subtask.folded]

    def _read(self, activity: Activity) -> Activity:
        for attempt in activity.subtask.attempts:
            strands = [Strand(activity, attempt, track) for track in attempt.tracks]
            activity.call_seconds.append(sum(map(self._add, strands)))
        outside = sum(self._add(Strand(activity, None, track)) for track in activity.subtask.unattributed)
        activity.seconds = outside + sum(activity.call_seconds)
        activity.samples = sum(activity.places.values())
        return activity

    def _add(self, strand: Strand) -> float:
        """Returns the seconds that count for the activity."""
        activity, attempt, track = strand
        places, counts = self.places, activity.places
        running, blocked = self.running[activity.key], self.blocked[activity.key]
        is_work = track.role in ("task", "remainder")
        # A suspended call is still that call's time. A suspended background coroutine is just parked.
        is_call = is_work and attempt is not None and activity.vertex.kind == "actor"
        slots = set()
        states = gil_waits = blocked_samples = work_micros = 0
        for stack, state, slot, count, micros in track:
            place = places[stack]
            if not place.is_own:
                continue
            if state & ACTIVE:
                running[place] += micros
                if state & WANTS_GIL:
                    gil_waits += count
            elif is_call if state == AWAITING else is_work:
                blocked_samples += count
                if state != AWAITING:
                    blocked[place] += micros
            else:
                continue
            states |= state
            if is_work:
                counts[place] = counts.get(place, 0) + count
                work_micros += micros
                slots.add(slot)
        process = track.node_id, track.pid
        self.processes[process].append(strand)
        if track.role != "remainder":  # which stands for many processes
            if gil_waits:
                self.gil_waits[process] += gil_waits
            if states & IN_LOOP:
                self.loops[process] = None
        if slots:
            bucket = self.profile.bucket_seconds
            activity.blocked += blocked_samples
            activity.start = min(activity.start, min(slots) * SLOT_SECONDS // bucket * bucket)
            end = min(max(slots) * SLOT_SECONDS // bucket * bucket + bucket, self.profile.seconds)
            activity.end = max(activity.end, end)
        return work_micros / 1e6

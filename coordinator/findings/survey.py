"""The one pass over a profile's rows, whose sums every kind of finding works from."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from coordinator.findings.finding import Finding
from coordinator.profile.model import Attempt, ProfileData, Subtask, Track, Vertex
from coordinator.profile.places import Place, Places
from coordinator.profile.wording import harmless, subtask_name
from rayflame_workers.protocol import AWAITING, IN_LOOP, ON_CPU, SLOT_SECONDS, WANTS_GIL

_NEVER = 2**32
_ACTIVE = ON_CPU | WANTS_GIL


@dataclass(slots=True, eq=False)
class Activity:
    """One subtask. The sums cover the user's code on the threads that run the work itself."""

    key: str
    vertex: Vertex
    subtask: Subtask
    places: dict[Place, int] = field(default_factory=dict)  # samples
    blocked: dict[Place, int] = field(default_factory=dict)  # those neither running nor wanting to
    samples: int = 0
    seconds: float = 0.0
    start: float = 0.0  # seconds into the window, to the bucket
    end: float = 0.0

    @property
    def name(self) -> str:
        return subtask_name(self.vertex, self.subtask)

    @property
    def usual_place(self) -> Place:
        return max(self.places, key=self.places.__getitem__)

    def finding(self, kind: str, place: Place, message: str, **figures: float) -> Finding:
        node_id = self.subtask.tracks[-1].node_id
        where = place.frame.name, harmless(message), place.line, node_id
        return Finding(kind, self.key, self.subtask.index, *where, figures)


@dataclass(slots=True)
class Strand:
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
        # By node and pid.
        self.processes: dict[tuple[str, int], list[Strand]] = defaultdict(list)
        self.gil_waits: Counter[tuple[str, int]] = Counter()  # samples
        self.loops: set[tuple[str, int]] = set()
        for key, vertex in profile.vertices.items():
            self.running[key], self.blocked[key] = defaultdict(int), defaultdict(int)
            activities = [self._read(Activity(key, vertex, subtask)) for subtask in vertex.subtasks]
            self.activities[key] = [each for each in activities if each.samples and not each.subtask.folded]

    def _read(self, activity: Activity) -> Activity:
        subtask = activity.subtask
        strands = [Strand(activity, each, track) for each in subtask.attempts for track in each.tracks]
        strands += [Strand(activity, None, track) for track in subtask.unattributed]
        places, counts, blocked_counts = self.places, activity.places, activity.blocked
        running, blocked = self.running[activity.key], self.blocked[activity.key]
        first, last, total_micros = _NEVER, 0, 0
        for strand in strands:
            track = strand.track
            is_work = track.role in ("task", "remainder")
            states = gil_waits = 0
            for stack, state, slot, count, micros in track:
                place = places[stack]
                if state == AWAITING or not place.is_own:
                    continue
                states |= state
                if state & WANTS_GIL:
                    gil_waits += count
                if state & _ACTIVE:
                    running[place] += micros
                elif is_work:
                    blocked[place] += micros
                    blocked_counts[place] = blocked_counts.get(place, 0) + count
                if is_work:
                    counts[place] = counts.get(place, 0) + count
                    total_micros += micros
                    if slot < first:
                        first = slot
                    if slot > last:
                        last = slot
            process = track.node_id, track.pid
            self.processes[process].append(strand)
            if gil_waits:
                self.gil_waits[process] += gil_waits
            if states & IN_LOOP:
                self.loops.add(process)
        activity.samples, activity.seconds = sum(counts.values()), total_micros / 1e6
        bucket = self.profile.bucket_seconds
        activity.start = first * SLOT_SECONDS // bucket * bucket
        activity.end = min(last * SLOT_SECONDS // bucket * bucket + bucket, self.profile.seconds)
        return activity

"""What a job usually does, learnt from its own past, and how long each of its threads has stood. Free of I/O.

A job tells nobody of its steps. But what repeats has beats: lines that its threads keep coming back to, and
calls that keep beginning. Progress is that those go on.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from cachetools import LRUCache

from coordinator.head.watch.sightings import Line, Sighting, Who
from rayflame_workers.protocol import NO_WAIT, SLOT_SECONDS, Wait

AT_WORK = 0.3  # of its time, from which a thread counts as working
_LEAST_VISITS = 5
_LEAST_LATE_SECONDS = 3.0
_MEMORY = 200  # slots, over which a beat's usual gap is averaged
_MOST_LINES = 512
_MOST_VERTICES = 256
_WOKE_SECONDS = 1e-6  # of CPU. A thread that never wakes uses none at all


@dataclass(slots=True)
class Beat:
    first: float
    last: float
    gap: float = SLOT_SECONDS  # the usual time from one slot that has it to the next
    scatter: float = 0.0
    slots: int = 0
    visits: int = 0  # slots in which a thread was seen to come or go

    def note(self, at: float, is_visit: bool) -> None:
        if at > self.last:
            self.slots = min(self.slots + 1, _MEMORY)
            # One long pause, such as a checkpoint, says little of the usual.
            gap = min(at - self.last, self.patience) if self.is_routine else at - self.last
            self.gap += (gap - self.gap) / self.slots
            self.scatter += (abs(gap - self.gap) - self.scatter) / self.slots
            self.last = at
        self.visits += is_visit

    @property
    def is_routine(self) -> bool:
        return self.visits >= _LEAST_VISITS and self.slots >= _LEAST_VISITS

    @property
    def patience(self) -> float:
        return max(2 * self.gap + 8 * self.scatter, _LEAST_LATE_SECONDS)

    def has_stopped(self, since: float, now: float) -> bool:
        """Whether it went on until about `since`, and is now overdue."""
        return self.is_routine and since - self.patience <= self.last < now - self.patience


@dataclass(eq=False)
class Rhythm:
    """Of one vertex's own threads, or of its helpers."""

    born: float
    calls: Beat | None = None
    lines: LRUCache[Line, Beat] = field(default_factory=lambda: LRUCache(_MOST_LINES))
    subtasks: set[str] = field(default_factory=set)  # up to two
    # By the key of a line or a function: the longest stand there that ended well, and the incidents.
    longest: LRUCache[str, float] = field(default_factory=lambda: LRUCache(_MOST_LINES))
    alarms: Counter[str] = field(default_factory=Counter)

    @property
    def has_calls(self) -> bool:
        return bool(self.calls and self.calls.is_routine)

    def learn(self, key: str, seconds: float) -> None:
        """A stand that was an incident is no precedent, unless it comes again and again."""
        if seconds > max(self.longest.get(key, 0.0), 1.0) and self.alarms[key] != 1:
            self.longest[key] = seconds


@dataclass(slots=True)
class Stay:
    """Where one thread or call is, and since when."""

    who: Who
    rhythm: Rhythm
    line: Line
    first: float  # when it was first seen
    in_function: float
    at_line: float
    last: float
    woke: float = 0.0
    samples: int = 0
    wait: Wait = NO_WAIT
    is_suspended: bool = False
    work: float = 0.0  # the share of its latest time in which it, or its process, was at work

    def move(self, at: float, lines: Counter[Line]) -> None:
        if len(lines) > 1 or self.line not in lines:
            own = [line for line in lines if line.function == self.line.function]
            has_left = len(own) < len(lines) and not (own and self._polls(lines.keys() - own))
            self.leave(has_left)
            # Within a slot the order is not known. The line that is new to it is where it went.
            self.line = max(lines if has_left else own, key=lambda line: (line != self.line, lines[line]))
            self.at_line = at
            self.in_function = at if has_left else self.in_function
        self.last = max(at, self.last)
        self.samples += lines.total()

    def leave(self, function_too: bool = True) -> None:
        self.rhythm.learn(self.line.key, self.last - self.at_line + SLOT_SECONDS)
        if function_too:
            self.rhythm.learn(self.line.function, self.last - self.in_function + SLOT_SECONDS)

    def _polls(self, others: Iterable[Line]) -> bool:
        """A loop that sleeps has not moved on when it calls a function to ask whether it may."""
        return self.work < AT_WORK and all(line.is_under(self.line.function) for line in others)


class Routine:
    """One job's."""

    def __init__(self) -> None:
        self.stays: dict[str, Stay] = {}
        self.began: Counter[str] = Counter()  # calls in the latest sightings, by vertex
        self._rhythms: LRUCache[tuple[str, bool], Rhythm] = LRUCache(_MOST_VERTICES)

    def hold(self, unheard: Collection[str], now: float) -> bool:
        """Forgets the routine if part of the job is out of sight, since its beats would seem to stop."""
        if any(stay.who.node_id in unheard for stay in self.stays.values()):
            self.stays.clear()
            for rhythm in self._rhythms.values():
                rhythm.born, rhythm.calls = now, None
                rhythm.lines.clear()
            return True
        return False

    def observe(self, sightings: Iterable[Sighting], gone_before: float) -> None:
        """Threads that were last seen before `gone_before` have ended, or are idle."""
        self.began = Counter()
        marks: dict[tuple[float, Rhythm, Line | None], bool] = {}  # and whether each was a visit
        for sighting in sightings:
            who, first = sighting.who, min(sighting.slots)
            rhythm = self._rhythms.setdefault((who.vertex, who.is_helper), Rhythm(first))
            if len(rhythm.subtasks) < 2:
                rhythm.subtasks.add(who.subtask)
            stay = self.stays.get(who.key)
            came = -1.0
            if stay is None or stay.rhythm is not rhythm:
                line = next(iter(sighting.slots[first]))
                stay = self.stays[who.key] = Stay(who, rhythm, line, first, first, first, first)
                if who.task_id and not who.is_helper:
                    came, marks[first, rhythm, None] = first, True
                    self.began[who.vertex] += 1
            stay.work = max(sighting.at_work, 3 * sighting.helped_seconds) / max(sighting.seconds, 1e-6)
            has_woken = sighting.cpu_seconds > _WOKE_SECONDS
            for at, lines in sorted(sighting.slots.items()):
                is_visit = len(lines) > 1 or stay.line not in lines or at == came
                stay.move(at, lines)
                for line in lines:
                    marks[at, rhythm, line] = is_visit or marks.get((at, rhythm, line), False)
            # A loop whose steps are too short to be seen shows only in that its sleep ends.
            if has_woken and sighting.wait.kind == "sleep" and stay.last - stay.at_line > 2.0:
                marks[stay.last, rhythm, stay.line] = True
            stay.woke = stay.last if has_woken else stay.woke
            stay.wait, stay.is_suspended = sighting.wait, sighting.is_suspended
        for (at, rhythm, mark), is_visit in sorted(marks.items(), key=lambda item: item[0][0]):
            if mark is None:
                rhythm.calls = rhythm.calls or Beat(at, at)
                rhythm.calls.note(at, is_visit)
            else:
                rhythm.lines.setdefault(mark, Beat(at, at)).note(at, is_visit)
        for key in [key for key, stay in self.stays.items() if stay.last < gone_before]:
            self.stays.pop(key).leave()

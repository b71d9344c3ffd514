"""`Dump`: every thread at one moment, with equal stacks grouped."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from coordinator.findings import Finding, deadlock, unschedulable
from coordinator.profile.flame import HTTP_DEPTH, Tree, flame_tree
from coordinator.profile.model import Attempt, ProfileData, Subtask, Track
from coordinator.profile.pending_wording import pending_as_json
from coordinator.profile.select import weigh_stacks
from coordinator.profile.stacks import Location
from coordinator.profile.waits.routes import has_unread_work
from coordinator.profile.wording import counted, harmless
from coordinator.report.chains import chain_lines
from coordinator.report.dump_sentence import Sighting, opening
from coordinator.report.summary import join_sections, pending_lines, problem_lines
from rayflame_workers.protocol import (
    AWAITING,
    DISK_WAIT,
    HOLDS_GIL,
    ON_CPU,
    STATE_UNKNOWN,
    STOPPED,
    WANTS_GIL,
)

# The first bit that is set names the state.
_STATES = {
    AWAITING: "awaiting",
    STOPPED: "stopped",
    DISK_WAIT: "disk_wait",
    WANTS_GIL: "gil_wait",
    ON_CPU: "running",
    STATE_UNKNOWN: "unknown",
}
_MOST_CAUSES = 2
_TEXT_GROUPS = 40
_TEXT_THREADS = 4
_TEXT_FRAMES = 30


class StackEntry(NamedTuple):
    name: str
    function: str
    file: str
    line: int  # the current one
    kind: str


class Thread(NamedTuple):
    """A thread, or a suspended coroutine, which has the state `awaiting` and the tid 0."""

    name: str
    state: str
    holds_gil: bool
    vertex: str
    subtask: int
    label: str
    job_id: str
    task_id: str | None
    attempt: int | None
    actor_id: str | None
    node_id: str
    pid: int
    tid: int
    stack: tuple[StackEntry, ...]  # root first


class Group(NamedTuple):
    """The threads that have one stack."""

    idle: bool  # housekeeping threads with nothing to do
    state: str  # the most common one
    where: str
    stack: tuple[StackEntry, ...]
    threads: list[Thread]


class Dump:
    """One snapshot. `groups` has the smallest first, drivers and idle ones last. `str()` is the report."""

    def __init__(self, profile: ProfileData) -> None:
        self._table = profile.stacks
        self._weights = weigh_stacks(profile.tracks, None)
        self._places = profile.places
        self._groups: dict[tuple[tuple[Location, ...], bool, bool], Group] = {}
        self.taken = profile.started
        self.problems = list(profile.problems)
        self.threads: list[Thread] = []
        self.pending = list(profile.pending)
        blocked = sorted(unschedulable.find(profile), key=lambda each: -each.figures["seconds"])
        self._findings = causes = [*deadlock.find(profile), *blocked]
        self._chains = chain_lines(profile, "Waits")
        self._causes = [each.message for each in causes[:_MOST_CAUSES]]
        self._opening = harmless(opening(list(self._read(profile)), not has_unread_work(profile)))
        self.summary = " ".join([*self._causes, self._opening])
        groups = [
            group._replace(state=Counter(thread.state for thread in group.threads).most_common(1)[0][0])
            for group in self._groups.values()
        ]
        self.groups = sorted(groups, key=lambda group: _oddest_first(profile, group))
        self.states = dict(Counter(thread.state for thread in self.threads).most_common())

    def flame(self, *, depth: int | None = None) -> Tree:
        """A tree in which `value` counts threads and suspended coroutines."""
        return flame_tree(self._table, self._weights, depth=depth)

    def as_json(self) -> dict[str, Any]:
        groups = [
            {
                **group._asdict(),
                "stack": [entry._asdict() for entry in group.stack],
                "threads": [dict(zip(Thread._fields[:-1], each, strict=False)) for each in group.threads],
            }
            for group in self.groups
        ]
        return {
            "summary": self.summary,
            "text": str(self),
            "taken": self.taken,
            "states": self.states,
            "flame": self.flame(depth=HTTP_DEPTH),
            "problems": [problem._asdict() for problem in self.problems],
            "pending": [pending_as_json(work) for work in self.pending],
            "groups": groups,
        }

    def __str__(self) -> str:
        busy = [group for group in self.groups if not group.idle]
        sections = [_group_lines(group) for group in busy]
        if len(busy) > _TEXT_GROUPS:
            # The rare stacks show who differs, and the common ones where everyone is.
            sections[_TEXT_GROUPS - 10 : -10] = [
                [f"... {counted(len(busy) - _TEXT_GROUPS, 'more stack')} ..."]
            ]
        if idle := sum(len(group.threads) for group in self.groups if group.idle):
            sections.append([f"Not shown: {counted(idle, 'idle housekeeping thread')}."])
        return _report(self, sections)

    def __repr__(self) -> str:
        return f"<Dump of {counted(len(self.threads), 'thread')}: {self.summary}>"

    def _read(self, profile: ProfileData) -> Iterator[Sighting]:
        for key, vertex in profile.vertices.items():
            for subtask in vertex.subtasks:
                for attempt, track in _tracks(subtask):
                    for stack, bits, _, count, _ in track:
                        state = next((name for bit, name in _STATES.items() if bits & bit), "sleeping")
                        group = self._group(stack, track.role == "idle", state)
                        owner = key, subtask.index, subtask.label, vertex.job_id
                        task_id, number = (attempt.task_id, attempt.number) if attempt else (None, None)
                        process = subtask.actor_id, track.node_id, track.pid, track.tid
                        holds_gil = bool(bits & HOLDS_GIL)
                        thread = Thread(
                            track.thread, state, holds_gil, *owner, task_id, number, *process, group.stack
                        )
                        group.threads.extend([thread] * count)
                        self.threads.extend([thread] * count)
                        yield Sighting(key, vertex, subtask, track.role, self._places[stack], state, count)

    def _group(self, stack: int, idle: bool, state: str) -> Group:
        key = self._table.shown(stack), idle, state == "awaiting"
        if key not in self._groups:
            entries = tuple(
                StackEntry(frame.name, frame.function, frame.file, line, frame.kind)
                for frame, line in self._table.trace(stack)
            )
            self._groups[key] = Group(idle, state, self._places[stack].phrase.replace("`", ""), entries, [])
        return self._groups[key]


def findings_and_opening(dump: Dump) -> tuple[list[Finding], str]:
    """The parts of its summary."""
    return dump._findings, dump._opening


def whole_report(dump: Dump) -> str:
    """As `str(dump)`, with every stack, thread and frame."""
    return _report(dump, [_group_lines(group, sys.maxsize, sys.maxsize) for group in dump.groups])


def _report(dump: Dump, sections: list[list[str]]) -> str:
    states = ", ".join(f"{count:,} {state}" for state, count in dump.states.items())
    head = [dump.summary, f"Threads: {states or 'none'}."]
    pending = pending_lines(dump.pending, dump._causes)
    return join_sections([head, dump._chains, pending, problem_lines(dump.problems), *sections])


def _oddest_first(profile: ProfileData, group: Group) -> tuple[bool, bool, int, int, str]:
    """A stack is odd where few have it, of many peers. A driver is always alone."""
    vertex = profile.vertices[group.threads[0].vertex]
    return group.idle, vertex.kind == "driver", len(group.threads), -len(vertex.subtasks), group.where


def _tracks(subtask: Subtask) -> list[tuple[Attempt | None, Track]]:
    in_calls = [(attempt, track) for attempt in subtask.attempts for track in attempt.tracks]
    return [*in_calls, *((None, track) for track in subtask.unattributed)]


def _group_lines(
    group: Group, most_threads: int = _TEXT_THREADS, most_frames: int = _TEXT_FRAMES
) -> list[str]:
    noun = "coroutine" if group.state == "awaiting" else "thread"
    lines = [f"{counted(len(group.threads), noun)} in {group.where}"]
    threads = sorted(dict.fromkeys(group.threads), key=lambda thread: not thread.holds_gil)
    lines += [f"  {_describe(thread)}" for thread in threads[:most_threads]]
    if len(threads) > most_threads:
        lines.append(f"  and {len(threads) - most_threads:,} more")
    frames = [
        f"    {each.function}  {each.file}{f':{each.line}' * bool(each.line)}".rstrip()
        for each in group.stack
    ]
    if len(frames) > most_frames:
        frames[10 : 10 - most_frames] = [f"    ... {counted(len(frames) - most_frames, 'more frame')} ..."]
    return lines + frames


def _describe(thread: Thread) -> str:
    parts = [f"{thread.vertex} #{thread.subtask}"]
    if thread.label != thread.vertex:
        parts.append(thread.label)
    parts.append(thread.state + " with the GIL" * thread.holds_gil)
    if thread.tid:
        parts.append(thread.name or f"thread {thread.tid}")
    parts.append(f"pid {thread.pid} on {thread.node_id[:8]}")
    if thread.task_id:
        parts.append(f"task {thread.task_id[:16]}" + f" attempt {thread.attempt}" * bool(thread.attempt))
    return ", ".join(parts)

"""The Chrome trace format, for Perfetto: a process per vertex, a lane per subtask, a span per attempt.

Times are whole microseconds since the window opened. Viewers drop slices that overlap without nesting,
so calls that run side by side in one actor get further lanes.
"""

from __future__ import annotations

import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from coordinator.profile.model import Attempt, ProfileData, Subtask, Track
from rayflame_workers.protocol import AWAITING, IN_LOOP, SLOT_SECONDS

_TOP_FUNCTIONS = 5

Event = dict[str, Any]


@dataclass(slots=True)
class _Span:
    name: str
    begin: int
    end: int
    leaves: dict[int, Counter[int]]  # the beginning of a time bucket -> frame -> samples
    details: dict[str, Any]
    sole_thread: tuple[str, int, int] | None = None  # a thread that ran nothing else meanwhile


def render(profile: ProfileData) -> bytes:
    events: list[Event] = []
    tid = len(profile.vertices)  # a lane whose id is also a process's would be taken for its main thread
    for pid, (name, vertex) in enumerate(profile.vertices.items(), 1):
        events.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}})
        for subtask in vertex.subtasks:
            for number, lane in enumerate(_lanes(_spans(profile, subtask)), 1):
                tid += 1
                title = f"#{subtask.index} {subtask.label}" + (f" (lane {number})" if number > 1 else "")
                lane_events = [{"ph": "M", "name": "thread_name", "args": {"name": title}}]
                lane_events += [event for span in lane for event in _slices(profile, span)]
                events += [{**event, "pid": pid, "tid": tid} for event in lane_events]
    about = {"title": profile.title, "id": profile.id, "started": profile.started}
    return json.dumps({"traceEvents": events, "otherData": about}, separators=(",", ":")).encode()


def _micros(seconds: float) -> int:
    return round(seconds * 1e6)


def _spans(profile: ProfileData, subtask: Subtask) -> list[_Span]:
    spans = [_attempt_span(profile, attempt) for attempt in subtask.attempts]
    if subtask.unattributed:
        spans.append(_sampled_span(profile, "(no known attempt)", subtask.unattributed))
    spans.sort(key=lambda span: (span.begin, span.end))
    # Ray records an end some milliseconds late, but a thread runs one call at a time.
    latest: dict[tuple[str, int, int], _Span] = {}
    for span in spans:
        if span.sole_thread:
            if (earlier := latest.get(span.sole_thread)) and earlier.begin < span.begin:
                earlier.end = min(earlier.end, span.begin)
            latest[span.sole_thread] = span
    return spans


def _sampled_span(profile: ProfileData, name: str, tracks: list[Track]) -> _Span:
    """From the first time bucket that has a row to the last."""
    leaves: dict[int, Counter[int]] = defaultdict(Counter)
    for track in tracks:
        for stack, state, slot, samples, _ in track:
            bucket = leaves[_micros(slot * SLOT_SECONDS)]
            if state != AWAITING:
                bucket[profile.stacks.shown(stack)[-1].frame] += samples
    begin = min(leaves, default=0)
    end = min(max(leaves, default=0) + _micros(profile.bucket_seconds), _micros(profile.seconds))
    return _Span(name, begin, max(end, begin + 1), leaves, {"times": "estimated from samples"})


def _attempt_span(profile: ProfileData, attempt: Attempt) -> _Span:
    span = _sampled_span(profile, attempt.name, attempt.tracks)
    span.details.update(
        task_id=attempt.task_id,
        attempt=attempt.number,
        outcome=attempt.outcome,
        explanation=attempt.explanation,
        node_id=attempt.node_id,
        pid=attempt.pid,
    )
    ended = attempt.ended or (profile.started + profile.seconds if attempt.outcome == "running" else None)
    if attempt.started is None or ended is None:
        return span
    begin = max(_micros(attempt.started - profile.started), 0)
    end = min(_micros(ended - profile.started), _micros(profile.seconds))
    if begin < end:  # otherwise that node's clock is off
        span.begin, span.end, span.details["times"] = begin, end, "recorded by Ray"
        span.sole_thread = _sole_thread(attempt.tracks)
    return span


def _sole_thread(tracks: list[Track]) -> tuple[str, int, int] | None:
    if any(state & (AWAITING | IN_LOOP) for track in tracks for _, state, *_ in track):
        return None
    return next(((track.node_id, track.pid, track.tid) for track in tracks if track.role == "task"), None)


def _lanes(spans: list[_Span]) -> list[list[_Span]]:
    """As few as can be. The spans come in order of their beginning."""
    lanes: list[list[_Span]] = []
    ends: list[tuple[int, int]] = []
    for span in spans:
        if ends and ends[0][0] <= span.begin:
            _, lane = heapq.heappop(ends)
        else:
            lane = len(lanes)
            lanes.append([])
        lanes[lane].append(span)
        heapq.heappush(ends, (span.end, lane))
    return lanes


def _slices(profile: ProfileData, span: _Span) -> Iterator[Event]:
    frames = profile.stacks.frames
    total: Counter[int] = Counter()
    for bucket in span.leaves.values():
        total.update(bucket)
    top = [f"{samples} in {frames[frame].name}" for frame, samples in total.most_common(_TOP_FUNCTIONS)]
    details = {key: value for key, value in span.details.items() if value not in (None, "")}
    details.update(samples=total.total(), top_functions=top)
    yield {**_slice("attempt", span.name, span.begin, span.end), "args": details}
    for frame, begin, end in _leaders(span, _micros(profile.bucket_seconds)):
        yield _slice("function", frames[frame].name, begin, end)


def _leaders(span: _Span, width: int) -> list[list[int]]:
    """[frame, begin, end] for each stretch of time buckets in which one function had most samples."""
    stretches: list[list[int]] = []
    reached = span.begin
    for start, bucket in sorted(span.leaves.items()):
        begin, end = max(start, reached), min(start + width, span.end)
        if not bucket or begin >= end:
            continue
        frame, reached = bucket.most_common(1)[0][0], end
        if stretches and stretches[-1][0] == frame and stretches[-1][2] == begin:
            stretches[-1][2] = end
        else:
            stretches.append([frame, begin, end])
    return stretches


def _slice(category: str, name: str, begin: int, end: int) -> Event:
    return {"ph": "X", "cat": category, "name": name, "ts": begin, "dur": end - begin}

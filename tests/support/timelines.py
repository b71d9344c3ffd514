"""Profiles of jobs whose threads wait for each other, from a timeline of each thread."""

from collections import Counter
from typing import NamedTuple

from rayflame_workers.protocol import NO_WAIT, ON_CPU, SLOT_SECONDS, Wait
from tests.support.profiles import INTERVAL, batch, call, frame, profile, row, trace, track

DRIVER = call(99, None, "(driver)", kind="driver", label="driver")._replace(actor_id=None)
GET = frame("get", "ray/_private/worker.py", 2800, "ray")


class Span(NamedTuple):
    start: float
    end: float
    stack: tuple
    state: int = ON_CPU
    wait: Wait = NO_WAIT


def runs(start, end, *stack, state=ON_CPU, wait=NO_WAIT):
    return Span(start, end, trace(*stack), state, wait)


def blocked(start, end, *stack, kind="sleep", **fields):
    return runs(start, end, *stack, state=0, wait=Wait(kind, **fields))


def gets(start, end, function, *works, line=9, state=0, **fields):
    """`function` is in `ray.get` for the results of `works`."""
    wait = Wait("tasks", tasks=tuple(sorted(work.task_id for work in works)), **fields)
    return runs(start, end, (frame(function), line), GET, state=state, wait=wait)


def thread(work, *spans, **options):
    return work, spans, options


def job(*threads, seconds=5.0, pending=(), asked=(), submitted=None):
    """A call has ended if its timeline does so before the window. `submitted` maps a task id to that time."""
    made = profile(batch(*filter(None, (_sampled(*each) for each in threads))), seconds=seconds)
    made.pending, made.asked = list(pending), list(asked)
    times = {work.task_id: (spans[0].start, spans[-1].end) for work, spans, _ in reversed(threads)}
    for attempt in made.owners.attempts:
        start, end = times[attempt.task_id]
        attempt.started = made.started + start
        attempt.submitted = made.started + (submitted or {}).get(attempt.task_id, 0.0)
        if end < seconds:
            attempt.outcome, attempt.ended = "finished", made.started + end
    return made


def _sampled(work, spans, options):
    cells = Counter(
        (span.stack, span.state, int((tick + 0.5) * INTERVAL / SLOT_SECONDS), span.wait)
        for span in spans
        for tick in range(round(span.start / INTERVAL), round(span.end / INTERVAL))
    )
    rows = [row(stack, count, state, slot, wait) for (stack, state, slot, wait), count in cells.items()]
    return track(work, *rows, **options) if rows else None


def critical_shares(made, **options):
    """By the names of the functions and marks on each chain, without `get`."""
    tree, shares = made.flame(view="critical", **options), Counter()
    todo = [((), child) for child in tree["children"]]
    while todo:
        path, node = todo.pop()
        name = node["name"].partition(" (")[0]
        path += (name,) * (name != "get")
        shares[" > ".join(path)] += node["seconds"] - sum(child["seconds"] for child in node["children"])
        todo += [(path, child) for child in node["children"]]
    return {
        path: round(seconds / made.seconds, 2)
        for path, seconds in shares.items()
        if seconds > 0.005 * made.seconds
    }


def causes(made):
    return [
        (each.kind, each.vertex, each.frame.partition(" (")[0])
        for each in made.findings
        if each.kind != "hotspot"
    ]

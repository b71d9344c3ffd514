"""Ray work that waits in each known way, for a result that comes only when the gate opens."""

import asyncio
from collections import Counter

import ray

from tests.support.jobs import rest, wait_for


@ray.remote(num_cpus=0)
class Source:
    """Its first call rests, and the others queue behind it."""

    def value(self, gate):
        rest(gate)

    def stream(self, gate):
        yield rest(gate)


async def _result(reference):
    await reference


# A form -> how many results it takes, how it waits for them, and whether for any one, and timed.
BLOCKING = {
    "get": (1, lambda refs: ray.get(refs[0]), False, False),
    "get of many": (3, lambda refs: ray.get([*refs, ray.put(0)]), False, False),
    "get, timed": (1, lambda refs: ray.get(refs, timeout=999), False, True),
    "wait": (2, lambda refs: ray.wait(refs), True, False),
    "wait for all": (2, lambda refs: ray.wait(refs, num_returns=2), False, False),
    "wait, timed": (1, lambda refs: ray.wait(refs, timeout=999), False, True),
    "future": (1, lambda refs: refs[0].future().result(), False, False),
    "event loop": (1, lambda refs: asyncio.run(_result(refs[0])), False, False),
    "next of a stream": (1, lambda streams: next(streams[0]), False, False),
    "wait for a stream": (1, lambda streams: ray.wait(streams), False, False),
}
AWAITING = {
    "await": (1, lambda refs: refs[0], False, False),
    "gather": (3, lambda refs: asyncio.gather(*refs), False, False),
    "wait_for": (1, lambda refs: asyncio.wait_for(refs[0], 999), False, True),
    "first completed": (
        2,
        lambda refs: asyncio.wait(list(map(asyncio.ensure_future, refs)), return_when="FIRST_COMPLETED"),
        True,
        False,
    ),
    "anext of a stream": (1, lambda streams: anext(streams[0]), False, False),
}


def submit(form, source, argument):
    """The results to wait for, and the wait that they should show as."""
    count, _, any_one, timed = (BLOCKING | AWAITING)[form]
    method = source.stream if "stream" in form else source.value
    results = [method.remote(argument) for _ in range(count)]
    ids = sorted((each.completed() if "stream" in form else each).task_id().hex() for each in results)
    return results, ("tasks", "", tuple(ids), (), any_one, timed, 0)


@ray.remote(num_cpus=0)
class Board:
    def __init__(self):
        self.planted = {}

    def note(self, task_id, form, wait):
        self.planted[task_id] = form, wait

    def read(self):
        return self.planted


@ray.remote(num_cpus=0, max_concurrency=100)
class Blocker:
    def wait(self, form, source, gate, board):
        results, wait = submit(form, source, gate)
        board.note.remote(ray.get_runtime_context().get_task_id(), form, wait)
        BLOCKING[form][1](results)


@ray.remote(num_cpus=0)
class Awaiter:
    async def wait(self, form, source, gate, board):
        results, wait = submit(form, source, gate)
        board.note.remote(ray._raylet.async_task_id.get().hex(), form, wait)
        await AWAITING[form][1](results)


def waits_in(profile, work):
    """The samples of each wait in the tracks of a vertex, a subtask or an attempt."""
    found = Counter()
    for track in work.tracks:
        for wait, samples in zip(track.rows.wait.tolist(), track.rows.samples.tolist(), strict=True):
            found[profile.columns.waits[wait]] += samples
    return found


def edges_by_task(profile):
    return {
        attempt.task_id: Counter({wait: n for wait, n in waits_in(profile, attempt).items() if wait.tasks})
        for vertex in profile.vertices.values()
        for subtask in vertex.subtasks
        for attempt in subtask.attempts
    }


def plant_all(gate):
    """Returns each waiting call's task id -> its form and its wait, and what must be kept alive."""
    source, board = Source.remote(), Board.remote()
    actors = [each.remote() for each in (Blocker, Awaiter)]
    calls = [
        actor.wait.remote(form, source, gate, board)
        for actor, names in zip(actors, (BLOCKING, AWAITING), strict=True)
        for form in names
    ]
    wait_for(lambda: len(ray.get(board.read.remote())) == len(calls))
    return ray.get(board.read.remote()), (source, actors, calls)

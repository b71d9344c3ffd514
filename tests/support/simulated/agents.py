"""Agents that sample a simulated world, and that can be slow, frozen or dead."""

import asyncio
import math
from contextlib import suppress
from itertools import count

import ray

from rayflame_workers import protocol
from rayflame_workers.attribution.naming import is_selected
from rayflame_workers.protocol import SLOT_SECONDS, Effort, Frame, TrackId, TrackPart, Wait
from tests.support.simulated.scripts import ticks_between


class SimulatedAgent:
    """Takes the place of an `AgentLink`."""

    def __init__(self, world, node):
        self.node_id = node.node_id
        self.is_frozen = self.is_dead = self.was_killed = False
        self.muted_rounds = set()  # their streams send nothing
        self.requests = []
        self._world = world
        self._is_refused = node.node_id in world.draining
        self._up_at = world.now + world.start_seconds.get(node.node_id, 1.0)
        self._finished = set()
        self._news = asyncio.Event()

    async def ready(self, selection):
        if self._is_refused:
            raise ray.exceptions.ActorUnschedulableError("The node is infeasible")
        await self._until(lambda: self._up_at)

    async def sample(self, packed):
        request = protocol.unpack_request(packed)
        self.requests.append(request)
        world, packer = self._world, protocol.BatchPacker()
        since, opened = world.now, world.now - request.elapsed
        closes = math.inf if request.max is None else opened + request.max * request.interval
        for sequence in count():
            due = min(since + ((not sequence and request.first_batch) or request.batch_seconds), closes)
            await self._until(lambda due=due: 0 if request.stream in self._finished else due)
            await self._until(lambda: math.inf if request.round_id in self.muted_rounds else 0)
            until = min(world.now, due)
            final = until >= closes or (request.stream in self._finished and until < due)
            yield packer.pack(self._batch(request, sequence, final, opened, since, until))
            since = until
            if final:
                return

    def finish(self, stream):
        self._finished.add(stream)
        self._wake()

    def kill(self):
        self.was_killed = True
        self.die()

    def die(self):
        self.is_dead = True
        self._wake()

    def _wake(self):
        self._news.set()
        self._news = asyncio.Event()

    async def _until(self, moment):
        while not self.is_dead:
            left = math.inf if self.is_frozen else moment() - self._world.now
            if left <= 0:
                return
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._news.wait(), min(left, 5))
        raise ray.exceptions.RayActorError()

    def _batch(self, request, sequence, final, opened, since, until):
        def ticks(start, end):
            """Ticks fall in the middle of each interval, but a dump's one is at once."""
            if request.dump:
                return int(start <= since < end or start == since == end)
            return max(
                round((end - opened) / request.interval) - round((start - opened) / request.interval), 0
            )

        traces, waits, tracks, running = {}, {protocol.NO_WAIT: 0}, [], []
        rows = []
        for task in self._world.tasks_on[self.node_id]:
            start, end = max(since, task.started), min(until, task.ended)
            if start > end or not is_selected(request.selection, task.work):
                continue
            running += [task.work.lease_key] if task.ended > until else []
            trace = ((Frame(task.work.vertex, "job.py", 1, "user"), 2),)
            wait = Wait("tasks", tasks=tuple(sorted(task.waits_for))) if task.waits_for else protocol.NO_WAIT
            before = len(rows)
            for slot in range(int((start - opened) / SLOT_SECONDS), int((end - opened) / SLOT_SECONDS) + 1):
                begins = opened + slot * SLOT_SECONDS
                if samples := ticks(max(start, begins), min(end, begins + SLOT_SECONDS)):
                    state = 0 if task.waits_for else protocol.ON_CPU
                    micros = round(samples * request.interval * 1e6)
                    stack = traces.setdefault(trace, len(traces))
                    rows.append((stack, state, slot, waits.setdefault(wait, len(waits)), samples, micros))
            if len(rows) > before:
                track = TrackId(task.work, task.work.pid, task.work.pid, "MainThread", "task")
                tracks.append(TrackPart(track, len(rows) - before, user=end - start))
        node = self._world.node_ids.index(self.node_id)
        moments = ticks_between(request, opened, since, until) if self._world.scripts else ()
        for script in self._world.scripts:
            counts, cpu, still_running = script.sample(node, request, moments, opened, since, until)
            running += still_running
            for track, own in counts.items():
                for (trace, state, slot, wait), samples in own.items():
                    micros = round(samples * request.interval * 1e6)
                    stack = traces.setdefault(trace, len(traces))
                    rows.append((stack, state, slot, waits.setdefault(wait, len(waits)), samples, micros))
                tracks.append(TrackPart(track, len(own), user=cpu[track]))
        batch = protocol.SampleBatch(
            request.round_id,
            self.node_id,
            request.stream,
            sequence,
            final,
            b"".join(map(protocol.trace_key, traces)),
            protocol.pack_traces(list(traces)),
            protocol.as_columns(rows),
            tracks,
            running,
            samplers=["outside"],
            effort=Effort(until - since, ticks(since, until)),
            waits=list(waits),
        )
        return self._world.amend(batch, since - opened, until - opened)

"""The last step of a round: outcomes, indexes, and a problem for everything that is missing."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial

from coordinator.head.pending.follow import follow_pending
from coordinator.head.rounds import heap, remarks
from coordinator.head.rounds.book import Round
from coordinator.head.rounds.deaths import deaths_in
from coordinator.head.rounds.intake import Intake
from coordinator.head.rounds.logbook import Logbook
from coordinator.head.rounds.nodes import Gap
from coordinator.head.rounds.outcomes import FLUSH_SECONDS, Outcomes, creation_times, ended_subtasks
from coordinator.head.rounds.workshop import Workshop
from coordinator.head.targets.bulk import FEW
from coordinator.head.targets.whereabouts import Watch
from coordinator.profile.merge import Snapshot
from coordinator.profile.model import ProfileData, Vertex
from coordinator.profile.pending import Pending
from rayflame_workers.protocol import Problem
from rayflame_workers.ray_private.cluster import NoAnswer
from rayflame_workers.ray_private.records import NodeRecord

SETTLE_SECONDS = 2.0  # records trail the facts by about a second
_POLL_SECONDS = 0.2
_QUICK_LOOKUPS = 32


class Conclusion:
    def __init__(self, shop: Workshop, round_: Round, intake: Intake, watch: Watch) -> None:
        self._shop = shop
        self._round = round_
        self._intake = intake
        self._watch = watch
        self._logbook = Logbook(shop.cluster)
        self._early_reads: dict[str, asyncio.Task[None]] = {}
        self._closed = asyncio.Event()
        self._pending: asyncio.Task[tuple[list[Pending], list[Problem]]] | None = None

    def window_opens(self) -> None:
        self._pending = asyncio.create_task(
            follow_pending(self._shop.cluster, self._round.plan, self._closed)
        )

    def window_closes(self) -> None:
        self._closed.set()

    def cancel(self) -> None:
        for task in filter(None, [self._pending, *self._early_reads.values()]):
            task.cancel()

    def read_ahead(self) -> None:
        """Begins to read the lists that the samples so far call for. Call it often near the window's end."""
        intake, logbook = self._intake, self._logbook
        if self._round.plan.dump:
            return
        if sum(len(stream.leases) for stream in self._round.streams.values()) > FEW:
            self._read_once("all", partial(logbook.read_everything, intake.selection.job_id))
        for job_id, kind in intake.kinds:
            if kind == "task" and "all" not in self._early_reads:
                self._read_once(job_id, partial(logbook.read_finished, job_id))

    def interim(self, snapshot: Snapshot) -> ProfileData:
        """The profile of a round in flight."""
        profile, numbering = self._build(snapshot.profile), self._shop.numbering
        for vertex in profile.vertices.values():
            numbering.number(vertex, numbering.absent(vertex) if self._is_whole(vertex) else ())
        return profile

    async def draw(self, gaps: Mapping[str, Gap], nodes: Mapping[str, NodeRecord]) -> ProfileData:
        """`nodes` are as they were last seen."""
        shop, merger = self._shop, self._intake.merger
        # In the merge thread, so that it comes after the batch of a stream that was given up.
        assemble = await asyncio.get_running_loop().run_in_executor(shop.merge_thread, merger.last)
        await heap.trim_after(merger.samples)
        profile = await asyncio.to_thread(self._build, assemble)
        profile.is_recording = self._round.plan.max is None
        # Samples tell of a task's arrival before Ray's records do.
        bystanders = self._watch.bystanders(gaps.keys() - merger.sampled_nodes)
        gaps = {node_id: gap for node_id, gap in gaps.items() if node_id not in bystanders}
        problems: list[Problem] = []
        ended: Collection[str] = ()
        try:
            nodes = await self._settled_nodes(gaps) if gaps else nodes
            problems += [] if self._round.plan.dump else await self._settle_outcomes(profile, gaps)
            problems += self._about_the_target(profile, gaps)
            if not (problems or gaps):
                problems += await asyncio.to_thread(
                    remarks.on_emptiness, shop.cluster, self._round.plan, profile
                )
            ended = await asyncio.to_thread(self._ended_subtasks, profile)
            await asyncio.to_thread(self._order_actors, profile)
        except NoAnswer as error:
            problems.append(Problem("no_records", f"{error}. The outcomes of attempts may be out of date."))
        if self._pending:
            profile.pending, unknown = await self._pending
            problems += unknown
        for node in profile.nodes.values():
            node.hostname = nodes[node.node_id].hostname
        profile.cpus = sum(node.cpus for node in nodes.values() if node.alive)
        problems[:0] = [remarks.on_gap(nodes[node_id], gap) for node_id, gap in gaps.items()]
        for problem in problems:
            merger.note(problem)
        profile.problems = merger.problems()
        await asyncio.to_thread(self._assign_indexes, profile, ended)
        self._intake.release()
        self._logbook.running = {}
        return profile

    def _read_once(self, key: str, read: Callable[[], None]) -> None:
        def quietly() -> None:
            with suppress(NoAnswer):  # it is asked again after the window
                read()

        if key not in self._early_reads:
            self._early_reads[key] = asyncio.create_task(asyncio.to_thread(quietly))

    def _build(self, assemble: Callable[[], ProfileData]) -> ProfileData:
        profile, trail = assemble(), self._intake.trail
        if trail:
            profile.asked = list(trail.asked)
        return profile

    async def _settled_nodes(self, gaps: Mapping[str, Gap]) -> dict[str, NodeRecord]:
        """An agent dies with its node, and Ray takes a moment to say so."""
        shop = self._shop
        lost = [key for key, gap in gaps.items() if gap.cause != "late_agent" and key in self._round.silent]
        deadline = shop.clock() + SETTLE_SECONDS
        while True:
            nodes = await asyncio.to_thread(shop.cluster.nodes)
            if not any(nodes[key].alive for key in lost) or shop.clock() >= deadline:
                return nodes
            await asyncio.sleep(_POLL_SECONDS)

    async def _settle_outcomes(self, profile: ProfileData, gaps: Mapping[str, Gap]) -> list[Problem]:
        shop, logbook = self._shop, self._logbook
        await asyncio.gather(*self._early_reads.values())
        running = self._intake.merger.running
        unheard = [running.get(key, ()) for key, gap in gaps.items() if gap.cause == "coordinator_behind"]
        silent = self._round.silent.difference(*unheard)
        outcomes = Outcomes(logbook, profile, frozenset().union(*running.values()), silent, shop.epoch)
        deadline = shop.clock() + SETTLE_SECONDS
        await asyncio.to_thread(outcomes.read, self._watch.ended_jobs)
        while outcomes.unsettled and shop.clock() < deadline:
            # Many are dear to look up, and one flush brings nearly all of them.
            await asyncio.sleep(
                _POLL_SECONDS if len(outcomes.unsettled) <= _QUICK_LOOKUPS else FLUSH_SECONDS / 2
            )
            await asyncio.to_thread(outcomes.read_again)
        self._watch.ended_jobs |= outcomes.ended_jobs()
        lost = {key for key, gap in gaps.items() if gap.cause == "agent_lost"}
        profile.deaths = await asyncio.to_thread(deaths_in, profile, shop.cluster, logbook.bulk, lost)
        problems = await asyncio.to_thread(logbook.add_finished_siblings, profile.vertices.values())
        return outcomes.problems() + problems + ([remarks.RECORDS_CUT] if logbook.bulk.was_cut else [])

    def _about_the_target(self, profile: ProfileData, unread: Collection[str]) -> list[Problem]:
        vertices = profile.vertices.values() if self._round.plan.selection.task_ids else ()
        sampled = {a.task_id for vertex in vertices for subtask in vertex.subtasks for a in subtask.attempts}
        ends = map(remarks.on_job_end, sorted(self._watch.ended_jobs))
        return [*ends, *self._watch.problems(sampled, unread)]

    def _is_whole(self, vertex: Vertex) -> bool:
        """Whether all its running subtasks are in the profile. Waits lead to only some of a vertex's."""
        plan, trail = self._round.plan, self._intake.trail
        if trail and trail.has_widened:
            return plan.covers_whole_vertices and plan.selection.vertex == vertex.name
        return plan.covers_whole_vertices

    def _ended_subtasks(self, profile: ProfileData) -> set[str]:
        shop = self._shop
        return {
            key
            for vertex in profile.vertices.values()
            for key in ended_subtasks(shop.cluster, shop.numbering.absent(vertex), self._is_whole(vertex))
        }

    def _order_actors(self, profile: ProfileData) -> None:
        numbering = self._shop.numbering
        actors = {key for vertex in profile.vertices.values() for key in numbering.unordered_actors(vertex)}
        numbering.note_creations(creation_times(self._shop.cluster, actors))

    def _assign_indexes(self, profile: ProfileData, ended: Collection[str]) -> None:
        for vertex in profile.vertices.values():
            self._shop.numbering.assign(vertex, ended)

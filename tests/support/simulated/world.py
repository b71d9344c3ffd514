"""The whole head, with a simulated cluster below it and a fake clock."""

import asyncio
import math
from collections import Counter, defaultdict
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from itertools import count
from unittest import mock

import grpc
from ray.core.generated import common_pb2 as common
from ray.core.generated import gcs_pb2 as tables
from ray.core.generated import node_manager_pb2 as raylet

from coordinator.head.actor import Head
from coordinator.head.rounds.nodes import Nodes
from coordinator.head.rounds.workshop import Workshop
from coordinator.remote.metrics import Durations
from coordinator.remote.settings import Settings
from rayflame_workers.protocol import Work
from rayflame_workers.ray_private import cluster
from tests.support.simulated.agents import SimulatedAgent
from tests.support.simulated.gcs import Gcs, task_event
from tests.support.simulated.loop import VirtualLoop
from tests.support.simulated.scripts import Script

JOB = "01000000"
EPOCH = 1_700_000_000.0
EVENT_LAG_SECONDS = 0.9
JOB_END = ("INTENDED_USER_EXIT", "Worker force exited because its job has finished")
CRASH = ("SYSTEM_ERROR", "Worker unexpectedly exits with a connection error code 2.")


@dataclass(eq=False)
class Task:
    work: Work
    node_id: str
    started: float
    is_recorded: bool
    ended: float = math.inf
    waits_for: list = field(default_factory=list)  # task ids

    @property
    def id(self):
        return self.work.task_id


class World:
    """Time starts at 0, and the head's wall clock at `EPOCH`."""

    def __init__(self, loop, folder, nodes):
        self.loop, self.gcs = loop, Gcs()
        self.node_ids, self.tasks_on, self.agents = [], defaultdict(list), []
        self.start_seconds, self.draining = {}, set()  # of agents, by node id
        self.gcs_is_down, self.calls = False, Counter()
        self._ids = count(1)
        self.gcs.add_job(JOB)
        self.gcs.node_stats = self._node_stats
        for _ in range(nodes):
            self.add_node()
        self.scripts = []
        self.amend = lambda batch, since, until: batch  # the times are seconds into the window
        self.settings, self.session, self.epoch = Settings(history=str(folder)), "first", EPOCH
        self._start_head()

    def _start_head(self):
        clocks = self.loop.time, lambda: self.epoch + self.now
        self.shop = Workshop(cluster.Cluster("gcs"), Durations(), self._start_agent, *clocks, self.session)
        self.head = Head(self.settings, self.shop)

    @property
    def now(self):
        return self.loop.now

    def after(self, seconds, action, *arguments):
        self.loop.call_later(seconds, action, *arguments)

    async def profile(self, request):
        return await self.head._library.finished(await self.head.begin(request))

    async def kill_head(self, for_seconds=0.0):
        """Its agents die with it, and a new one starts on the same GCS and folder."""
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for agent in self.agents:
            agent.die()
        await asyncio.sleep(for_seconds)
        self._start_head()

    def play(self, steps):
        self.scripts.append(Script(steps, self.now))

    def agent(self, node):
        return [each for each in self.agents if each.node_id == self.node_ids[node]][-1]

    def add_node(self):
        self.node_ids.append(self._new_id(56))
        self.gcs.add_node(self.node_ids[-1], len(self.node_ids))

    def lose_node(self, node):
        info = self.gcs.nodes[self.node_ids[node]]
        self.draining.add(self.node_ids[node])
        info.state, info.death_info.reason = info.DEAD, info.death_info.UNEXPECTED_TERMINATION
        for agent in self.agents:
            if agent.node_id == self.node_ids[node]:
                agent.die()

    def drain(self, node):
        self.draining.add(self.node_ids[node])
        snapshot = self.gcs.nodes[self.node_ids[node]].state_snapshot
        snapshot.state = snapshot.DRAINING

    def actor(self, node, name="Holder", job=JOB):
        actor_id = self._new_id(24) + job
        data = tables.ActorTableData(actor_id=bytes.fromhex(actor_id), class_name=name, state="ALIVE")
        data.address.node_id = bytes.fromhex(self.node_ids[node])
        data.address.worker_id = bytes.fromhex(self._new_worker(node, job))
        self.gcs.actors[actor_id] = data
        return actor_id

    def pending(self, name, actor=None, job=JOB):
        task_id = self._new_id(16) + (actor or "f" * 24 + job)
        self.gcs.record(task_event(task_id, name, PENDING_ARGS_AVAIL=EPOCH))
        return task_id

    def run(self, name, node=0, *, seconds=None, ago=0.0, actor=None, job=JOB, recorded=True, task_id=None):
        """A task that began `ago`, and finishes after `seconds` in all."""
        task_id = task_id or self._new_id(16) + (actor or "f" * 24 + job)
        worker_id = self.gcs.actors[actor].address.worker_id.hex() if actor else self._new_worker(node, job)
        names = (name, "actor", "", name.partition(".")[0]) if actor else (name, "task", name, name)
        work = Work(task_id[-8:], *names, actor, worker_id, self.gcs.workers[worker_id].pid, task_id, 0, name)
        task = Task(work, self.node_ids[node], self.now - ago, recorded)
        self.tasks_on[task.node_id].append(task)
        self._tell(task, task.started)
        if seconds is not None:
            task.ended = task.started + seconds
            self._tell(task, task.ended, FINISHED=EPOCH + task.ended)
        return task

    def end_worker(self, worker_id, how=CRASH, actor_death=None):
        worker = self.gcs.workers[worker_id]
        worker.is_alive, worker.end_time_ms = False, round((EPOCH + self.now) * 1000)
        worker.exit_type, worker.exit_detail = how
        for actor in self.gcs.actors.values():
            if actor.address.worker_id.hex() == worker_id:
                actor.state = actor.DEAD
                actor.death_cause.actor_died_error_context.reason = actor_death or "WORKER_DIED"
        for task in self.tasks_on[worker.worker_address.node_id.hex()]:
            if task.work.worker_id == worker_id and task.ended > self.now:
                task.ended = self.now
                self._tell(task, self.now, error=("WORKER_DIED", how[1]), FAILED=EPOCH + self.now)

    def end_actor(self, actor_id, reason, how=("INTENDED_SYSTEM_EXIT", "The actor is killed.")):
        self.end_worker(self.gcs.actors[actor_id].address.worker_id.hex(), how, reason)

    def end_job(self, job=JOB, detached=()):
        self.gcs.jobs[job].is_dead, self.gcs.jobs[job].end_time = True, round((EPOCH + self.now) * 1000)
        spared = {self.gcs.actors[each].address.worker_id.hex() for each in detached}
        for actor_id in self.gcs.actors.keys() - set(detached):
            if actor_id.endswith(job) and self.gcs.actors[actor_id].state != tables.ActorTableData.DEAD:
                self.end_actor(actor_id, "OWNER_DIED")
        for worker_id, worker in self.gcs.workers.items():
            if worker.is_alive and worker.job_id.hex() == job and worker_id not in spared:
                self.end_worker(worker_id, JOB_END)

    def _new_id(self, digits):
        return f"{next(self._ids):08x}".ljust(digits, "0")

    def _new_worker(self, node, job):
        worker_id = self._new_id(56)
        data = tables.WorkerTableData(is_alive=True, pid=int(worker_id[:8], 16), job_id=bytes.fromhex(job))
        data.worker_address.worker_id = bytes.fromhex(worker_id)
        data.worker_address.node_id = bytes.fromhex(self.node_ids[node])
        self.gcs.workers[worker_id] = data
        return worker_id

    def _tell(self, task, happens, **more):
        work = task.work
        where = {"node_id": task.node_id, "worker_id": work.worker_id, "pid": work.pid}
        event = task_event(task.id, work.task_name, **where, RUNNING=EPOCH + task.started, **more)
        if task.is_recorded and happens + EVENT_LAG_SECONDS <= self.now:
            self.gcs.record(event)
        elif task.is_recorded:
            self.loop.call_at(happens + EVENT_LAG_SECONDS, self.gcs.record, event)

    def _start_agent(self, node):
        self.agents.append(SimulatedAgent(self, node))
        return self.agents[-1]

    def _node_stats(self, address):
        node = int(address.rpartition(":")[2]) - 1
        works = [
            task.work for task in self.tasks_on[self.node_ids[node]] if task.started <= self.now < task.ended
        ]
        works += [each.work for script in self.scripts for each in script.at(self.now) if each.node == node]
        return raylet.GetNodeStatsReply(
            core_workers_stats=[
                common.CoreWorkerStats(
                    worker_id=bytes.fromhex(work.worker_id),
                    job_id=bytes.fromhex(work.job_id),
                    actor_id=bytes.fromhex(work.actor_id or ""),
                    pid=work.pid,
                    num_running_tasks=1,
                )
                for work in works
            ]
        )


class _Down(grpc.RpcError):
    def details(self):
        return "Deadline Exceeded"


class _Channel(AbstractContextManager):
    def __init__(self, world, address):
        self._world, self._address = world, address

    def __exit__(self, *_):
        pass

    def unary_unary(self, path, request_serializer, response_deserializer=bytes, **_):
        def call(request, timeout, **_):
            world, method = self._world(), path.rpartition("/")[2]
            world.calls[method] += 1
            if world.gcs_is_down and self._address == "gcs":
                world.loop.block(timeout)
                raise _Down
            reply, seconds = world.gcs.answer(method, request_serializer(request), self._address)
            world.loop.block(seconds)
            return response_deserializer(reply)

        def future(request, timeout, **_):
            answer = Future()
            answer.set_result(call(request, timeout))
            return answer

        call.future = future
        return call

    unary_stream = unary_unary


@contextmanager
def _checked_after_each_event():
    def checked(event):
        def method(nodes, *arguments, **options):
            instructions = event(nodes, *arguments, **options)
            nodes.check()
            return instructions

        return method

    events = ("want", "agent_ready", "open", "batch", "fail", "widen", "tick", "close")
    with mock.patch.multiple(Nodes, **{name: checked(getattr(Nodes, name)) for name in events}):
        yield


def simulate(scene, folder, nodes=3, longest=10_000):
    """Runs `await scene(world)`, and then checks that the head has let go of everything."""
    loop, world, errors = VirtualLoop(longest), None, []
    loop.set_exception_handler(lambda _, context: errors.append(context))

    async def main():
        nonlocal world
        world = World(loop, folder, nodes)
        result = await scene(world)
        if world.head._watcher.is_on:
            await world.head.unwatch()
        await asyncio.sleep(11)
        stats = await world.head.stats()
        assert (stats["pending_requests"], stats["active_rounds"], stats["agents"]) == (0, 0, 0)
        assert all(agent.is_dead for agent in world.agents)
        await world.head.shut_down()
        await asyncio.sleep(0)
        assert not errors and len(asyncio.all_tasks()) == 1
        return result

    def channel(address, *_):
        return _Channel(lambda: world, address)

    with mock.patch.object(cluster, "init_grpc_channel", channel), _checked_after_each_event():
        try:
            return loop.run_until_complete(main())
        finally:
            loop.close()

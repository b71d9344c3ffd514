"""Scripts of jobs that go in steps: some hang at a planted line, and some only look as if they did."""

import random
from functools import cache
from itertools import count

from rayflame_workers.protocol import AWAITING, NO_WAIT, ON_CPU, Frame, Wait, Work
from tests.support.simulated.scripts import Doing
from tests.support.simulated.world import JOB

FOR_EVER = 1e7
GET = (Frame("get", "ray/_private/worker.py", 2800, "ray"), 2810)
QUEUE = (Frame("Queue.get", "queue.py", 150, "python"), 171)
SLEEP, LOCK, SOCKET = Wait("sleep"), Wait("lock"), Wait("socket", "10.0.0.5:5432")


@cache
def at(*steps):
    """`at("train:12", "load:3")`: each function, and how far into it."""
    trace = []
    for step in steps:
        if isinstance(step, str):
            name, _, offset = step.partition(":")
            first = 100 * (1 + sum(name.encode()))
            step = Frame(name, "job.py", first, "user"), first + int(offset or 1)
        trace.append(step)
    return tuple(trace)


class Job:
    """Ranks that load, compute and meet, as calls from a driver or as a loop in one long call each.

    With no world, they are all on node 0, and Ray has no record of them.
    """

    def __init__(self, world=None, ranks=4, step=0.3, in_calls=False, job=JOB, seed=0):
        self.step, self.in_calls, self.job, self.rng = step, in_calls, job, random.Random(seed)
        self.vertex = "Trainer.step" if in_calls else "Trainer.train"
        self.nodes = [rank % len(world.node_ids) if world else 0 for rank in range(ranks)]
        self.actors = [f"{rank + 1:024x}{job}" for rank in range(ranks)]
        self.workers = [f"{rank + 100:08x}".ljust(56, "0") for rank in range(ranks)]
        if world:
            self.actors = [world.actor(node, "Trainer", job) for node in self.nodes]
            self.workers = [world.gcs.actors[each].address.worker_id.hex() for each in self.actors]
        self.driver = Work(job, "(driver)", "driver", "", "driver", None, job.ljust(56, "d"), 9)
        self.elapsed, self._calls = 0.0, count(1)
        self.new_calls()

    def new_calls(self):
        self.works = [self.call(rank, self.vertex) for rank in range(len(self.actors))]
        self.waiting = self.gets(Doing(0, self.driver, at("main:5")), *self.works)

    def call(self, rank, vertex):
        actor, worker = self.actors[rank], self.workers[rank]
        task_id = f"{next(self._calls) * 0x9E3779B97F4A7C15 % 2**64:016x}{actor}"
        where = actor, worker, int(worker[:8], 16)
        return Work(self.job, vertex, "actor", "", f"rank {rank}", *where, task_id, 0, vertex)

    def task(self, vertex, worker):
        task_id = f"{next(self._calls):016x}{'f' * 24}{self.job}"
        where = None, f"{worker + 1:056x}", 5000 + worker
        return Work(self.job, vertex, "task", vertex, vertex, *where, task_id, 0, vertex)

    def gets(self, doing, *works):
        wait = Wait("tasks", tasks=tuple(sorted(work.task_id for work in works)))
        return doing._replace(trace=(*doing.trace, GET), state=0, wait=wait)

    def doing(self, rank, line, *below, wait=NO_WAIT):
        trace = at(f"{self.vertex}:{line}", *below)
        return Doing(self.nodes[rank], self.works[rank], trace, 0 if wait.kind else ON_CPU, wait)

    def everyone(self, *where, wait=NO_WAIT):
        return [self.waiting, *(self.doing(rank, *where, wait=wait) for rank in range(len(self.works)))]

    def steps(self, seconds, load=1.0):
        """`load` is how many times longer than usual the loading takes."""
        until = self.elapsed + seconds
        while self.elapsed < until:
            if self.in_calls:
                self.new_calls()
            parts = [
                (0.2 * load, (2, "load"), SOCKET),
                (0.35, (4, "forward"), NO_WAIT),
                (0.35, (5, "backward"), NO_WAIT),
            ]
            for share, where, wait in parts + [(0.1, (7, "all_reduce"), SOCKET)] * (not self.in_calls):
                yield from self.stay(
                    share * self.step * self.rng.uniform(0.7, 1.3), self.everyone(*where, wait=wait)
                )

    def stay(self, seconds, doings):
        self.elapsed += seconds
        yield seconds, doings

    def one_stands(self, seconds, *where, wait=NO_WAIT, beside=()):
        """The last rank. Its peers wait for it, or have returned."""
        if self.in_calls:
            self.new_calls()
        peers = [self.waiting] if self.in_calls else self.everyone(7, "all_reduce", wait=SOCKET)[:-1]
        yield from self.stay(seconds, [*peers, self.doing(-1, *where, wait=wait), *beside])

    def tasks(self, seconds, vertex, length, wait=NO_WAIT):
        until = self.elapsed + seconds
        while self.elapsed < until:
            works = [self.task(vertex, worker) for worker in range(len(self.nodes))]
            state = 0 if wait.kind else ON_CPU
            doings = [
                Doing(n, work, at(vertex), state, wait) for n, work in zip(self.nodes, works, strict=True)
            ]
            yield from self.stay(
                length(), [self.gets(Doing(0, self.driver, at(f"main:{len(vertex)}")), *works), *doings]
            )


def _calls_each_other(job, seconds):
    back = [job.call(rank, "Trainer.ask") for rank in (1, 0)]
    stands = [job.gets(job.doing(rank, 6, "planted"), back[rank]) for rank in (0, 1)]
    return job.stay(seconds, [job.waiting, *stands])


def _loader_thread_hangs(job, seconds):
    thread = Doing(job.nodes[-1], job.works[-1], at("prefetch", "planted"), 0, SOCKET, "thread")
    thread = thread._replace(work=thread.work._replace(task_id=None, attempt=None))
    return job.one_stands(seconds, 2, "load", QUEUE, wait=LOCK, beside=[thread])


def steps_through_an_actor(job, seconds, is_ever_seen=True):
    """Two ranks meet in calls to the third, an async actor. Then one of them stands in its usual read."""

    def first_waits():
        call = job.call(2, "Meeting.join")
        return [job.gets(job.doing(0, 7), call), Doing(0, call, at("Meeting.join"), AWAITING)]

    while job.elapsed < seconds:
        yield from job.stay(0.1, job.everyone(2, "download", wait=SOCKET)[:3])
        yield from job.stay(job.rng.uniform(0.1, 0.2), job.everyone(4, "forward")[:3])
        meeting = first_waits()[: 2 if is_ever_seen else 1]
        yield from job.stay(0.1, [job.waiting, *meeting, job.doing(1, 4, "forward")])
    yield FOR_EVER, [job.waiting, *first_waits(), job.doing(1, 2, "download", wait=SOCKET)]


def _polls(job, seconds, pause, asking):
    """The last rank sleeps in a loop, and asks a function of its own whether it may go on."""
    ((_, asleep),) = job.one_stands(0, 2, "load:4", "planted:2", wait=SLEEP)
    asks = [*asleep[:-1], job.doing(-1, 2, "load:4", "planted:1", "is_ready", wait=SOCKET)]
    until = job.elapsed + seconds
    while job.elapsed < until:
        yield from job.stay(pause, asleep)
        yield from job.stay(asking, asks)


def _reports_alone(job, seconds):
    report = Frame("report", "ray/train/v2/api/train_fn_utils.py", 20, "ray"), 90
    backward = Frame("Tensor.backward", "torch/_tensor.py", 500, "library"), 510
    meeting = Wait("tasks", tasks=(job.task("SynchronizationActor", 9).task_id,))
    peers = job.everyone(5, "backward", backward, wait=LOCK)[:-1]
    return job.stay(seconds, [*peers, job.doing(-1, 8, "planted", report, wait=meeting)])


# Each takes a job and for how long it hangs. The function to name is `planted`, or else as given.
HANGS = {
    "a_sleep_inside_a_step": lambda job, s: job.one_stands(s, 2, "load:4", "planted", wait=SLEEP),
    "a_lock_at_the_end_of_a_step": lambda job, s: job.one_stands(s, 9, "planted", wait=LOCK),
    "a_usual_read": lambda job, s: job.one_stands(s, 2, "load", wait=SOCKET),
    "every_rank_on_a_lock": lambda job, s: job.stay(s, job.everyone(3, "planted", wait=LOCK)),
    "a_loop_that_never_ends": lambda job, s: job.one_stands(s, 4, "forward:3", "planted"),
    "a_poll_that_is_often_seen_to_ask": lambda job, s: _polls(job, s, 0.43, 0.1),
    "a_poll_that_is_seldom_seen_to_ask": lambda job, s: _polls(job, s, 3.7, 0.1),
    "a_loader_thread": _loader_thread_hangs,
    "a_first_checkpoint": lambda job, s: job.one_stands(s, 8, "save_checkpoint", "planted", wait=LOCK),
    "two_ranks_call_each_other": _calls_each_other,
    "a_rank_reports_alone": _reports_alone,
}
CULPRITS = {"a_usual_read": "load"}


def _checkpoints(job, seconds, *where, wait=NO_WAIT):
    while True:
        yield from job.steps(45)
        yield from job.one_stands(seconds * job.rng.uniform(0.8, 1.2), *where, wait=wait)


def _uploads(job):
    while True:
        yield from job.steps(45)
        yield from job.one_stands(0, 8)
        peers = [job.waiting] if job.in_calls else job.everyone(7, "all_reduce", wait=SOCKET)[:-1]
        for _ in range(job.rng.randrange(80, 160)):
            yield from job.stay(0.5, [*peers, job.doing(-1, 8, "upload_checkpoint", wait=SOCKET)])


def _then(job, doings):
    yield from job.steps(40)
    yield from job.stay(FOR_EVER, doings())


def _evaluations(job):
    while True:
        yield from job.steps(40)
        work = job.task("score", 0)
        stands = [job.gets(job.doing(0, 8), work), Doing(0, work, at("score"))]
        yield from job.stay(45, [job.waiting, *stands, *job.everyone(7, "all_reduce", wait=SOCKET)[2:]])


def _phases(job):
    while True:
        yield from job.tasks(30, "map", lambda: job.rng.uniform(0.1, 0.4))
        yield from job.tasks(1, "reduce", lambda: 90)
        yield from job.tasks(1, "copy_out", lambda: 50, SOCKET)


def _cache_fills(job):
    yield from job.steps(40)
    while True:
        yield from job.stay(job.step, job.everyone(4, "forward"))
        if job.in_calls:
            job.new_calls()


def _requests(job):
    """A Serve app whose traffic comes and goes."""
    parked = Doing(0, job.driver, at("main:9"), 0, SLEEP)
    while True:
        for _ in range(job.rng.randrange(20, 400)):
            work = job.call(0, "Model")._replace(kind="serve")
            yield job.rng.lognormvariate(-2.5, 0.8), [parked, Doing(0, work, at("predict"), AWAITING, SOCKET)]
            yield job.rng.expovariate(5), [parked]
        yield job.rng.uniform(5, 200), [parked]


HEALTHY = {
    "steps": lambda job: job.steps(FOR_EVER),
    "checkpoints_that_compute": lambda job: _checkpoints(job, 40, 8, "save_checkpoint"),
    "checkpoints_that_wait": lambda job: _checkpoints(job, 12, 8, "save_checkpoint", wait=SLEEP),
    "checkpoints_that_are_sent_away": _uploads,
    "evaluations_in_a_task": _evaluations,
    "a_long_computation": lambda job: job.stay(FOR_EVER, job.everyone(3, "solve")),
    "a_long_computation_after_the_steps": lambda job: _then(job, lambda: _last_call(job)),
    "a_driver_at_a_prompt": lambda job: _then(
        job, lambda: [Doing(0, job.driver, at("main:9"), 0, Wait("pipe"))]
    ),
    "consumers_without_input": lambda job: _then(job, lambda: job.everyone(2, "load", QUEUE, wait=LOCK)),
    "phases": _phases,
    "a_cache_that_fills": _cache_fills,
    "requests_that_come_and_go": _requests,
}


def _last_call(job):
    if not job.in_calls:
        return job.everyone(12, "solve")
    work = job.call(0, "Trainer.solve")
    return [job.gets(Doing(0, job.driver, at("main:9")), work), Doing(0, work, at("Trainer.solve"))]


def hang_after(job, name, seconds, lasting=FOR_EVER):
    yield from job.steps(seconds)
    job.hung_at = job.elapsed
    yield from HANGS[name](job, lasting)
    yield from job.steps(FOR_EVER)

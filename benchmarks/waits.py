"""How often a wait is tied to the right work, and what reading waits costs an agent.

python -m benchmarks.waits [edges] [cost] [many]
"""

import asyncio
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import ray
from ray import serve

import coordinator
from benchmarks import peer
from benchmarks.report import Report, chosen
from rayflame_workers.protocol import NAMESPACE, Wait
from tests.support.clusters import local_cluster
from tests.support.faults import own_actors, own_process
from tests.support.waiters import AWAITING, BLOCKING, submit, waits_in

ROUNDS = 25
WAIT_SECONDS = 1.0  # coroutines are read five times a second
BRIEF_WAITS = 1500
BRIEF_SECONDS = 0.01
LOCAL_FORMS = ("child", "thread", "thread pool")
WAITERS = 8
TURNS = 4
TURN_SECONDS = 4
MANY = 10_000
INTERVAL = 0.01
CPU_BUDGET = 0.5
EDGES = ("tasks", "child", "thread")


@ray.remote(num_cpus=0)
class Timer:
    async def value(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def stream(self, seconds: float):
        yield await asyncio.sleep(seconds)


@serve.deployment(max_ongoing_requests=100, ray_actor_options={"num_cpus": 0})
class Model:
    async def __call__(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


def for_task(reference: ray.ObjectRef) -> Wait:
    return Wait("tasks", tasks=(reference.task_id().hex(),))


@ray.remote(num_cpus=0)
class Blocker:
    """Each call waits once, and returns the wait that it should have been seen in."""

    def wait(self, form: str, timer, model, seconds: float) -> Wait:
        if form in BLOCKING:
            results, wait = submit(form, timer, seconds)
            BLOCKING[form][1](results)
            return Wait(*wait)
        if form == "handle":
            response = model.remote(seconds)
            response.result()
            return for_task(response._to_object_ref_sync())
        if form == "child":
            child = subprocess.Popen(["sleep", str(seconds)])
            child.wait()
            return Wait("child", ids=(child.pid,))
        if form == "thread":
            thread = threading.Thread(target=time.sleep, args=(seconds,))
            thread.start()
            thread.join()
            return Wait("thread", ids=(thread.native_id,))
        with ThreadPoolExecutor(1) as pool:
            tid = pool.submit(lambda: time.sleep(seconds) or threading.get_native_id()).result()
        return Wait("thread", ids=(tid,))

    def keep_waiting(self, timer, seconds: float) -> None:
        while True:
            ray.get(timer.value.remote(seconds))

    def wait_for_many(self, form: str, timer) -> None:
        """The results never come. One list stays as it is, and the other changes with every short wait."""
        results = [timer.value.remote(9999) for _ in range(MANY)]
        if form == "resting":
            ray.get(results)
        while True:
            ray.wait(results, timeout=0.05)
            results.append(results.pop(0))


@ray.remote(num_cpus=0)
class Awaiter:
    async def wait(self, form: str, timer, model, seconds: float) -> Wait:
        if form == "awaited handle":
            response = model.remote(seconds)
            await response
            return for_task(await response._to_object_ref())
        results, wait = submit(form, timer, seconds)
        await AWAITING[form][1](results)
        return Wait(*wait)

    async def keep_waiting(self, timer, seconds: float) -> None:
        while True:
            await timer.value.remote(seconds)


def seen_by_task(profile: coordinator.Profile) -> dict[str, Counter[Wait]]:
    subtasks = [subtask for vertex in profile.vertices.values() for subtask in vertex.subtasks]
    return {each.task_id: waits_in(profile, each) for subtask in subtasks for each in subtask.attempts}


def is_wrong(seen: Wait, planted: Wait) -> bool:
    """A child of a `gather` rightly names only one of its call's tasks."""
    return not (set(seen.tasks) <= set(planted.tasks) and set(seen.ids) <= set(planted.ids))


def edges(report: Report) -> None:
    serve.start(proxy_location="Disabled")
    model, timer = serve.run(Model.bind(), route_prefix=None), Timer.remote()
    blocker, awaiter, single = (
        Blocker.options(max_concurrency=20).remote(),
        Awaiter.remote(),
        Blocker.remote(),
    )
    forms = dict.fromkeys((*BLOCKING, *LOCAL_FORMS, "handle"), blocker)
    forms |= dict.fromkeys((*AWAITING, "awaited handle"), awaiter)

    def one_round(seconds: float) -> list[tuple[str, ray.ObjectRef]]:
        calls = [(form, actor.wait.remote(form, timer, model, seconds)) for form, actor in forms.items()]
        ray.get([call for _, call in calls])
        return calls

    one_round(0)
    with coordinator.record(INTERVAL) as recording:
        lasting = [call for _ in range(ROUNDS) for call in one_round(WAIT_SECONDS)]
        # One stack, one thread, and another task each time: the likeliest way to a wrong edge.
        brief = [("brief", single.wait.remote("get", timer, None, BRIEF_SECONDS)) for _ in range(BRIEF_WAITS)]
        ray.get([call for _, call in brief])
    seen = seen_by_task(recording.profile)
    missed, wrong, samples = Counter[str](), Counter[str](), 0
    for form, call in (*lasting, *brief):
        planted, waits = ray.get(call), seen.get(call.task_id().hex(), Counter())
        missed[form] += form != "brief" and planted not in waits
        for wait, count in waits.items():
            samples += count * (wait.kind in EDGES)
            wrong[form] += count * is_wrong(wait, planted)
    note = f"of {len(lasting)} in {len(forms)} forms {dict(+missed) or ''}"
    report.figure(
        "Planted waits not resolved to their attempt", 100 * missed.total() / len(lasting), "%", 1, note
    )
    note = f"of {samples} samples {dict(+wrong) or ''}"
    report.figure("Edges to the wrong work", 100 * wrong.total() / samples, "%", 0.1, note)
    serve.shutdown()
    for actor in (timer, blocker, awaiter, single):
        ray.kill(actor)


def _switch_waits(agent, is_on: bool) -> None:
    """Runs in the agent, which has no switch of its own for this."""
    for process in agent._processes.all:
        parked = vars(process).pop("parked_waits", None)
        waits = process._waits or parked
        process._waits, process.parked_waits = (waits, None) if is_on else (None, waits)


def agent_cores(seconds: float) -> tuple[float, coordinator.Profile]:
    pids, began = [own_process("Agent").pid], time.monotonic()
    before = peer.cpu_seconds(pids)
    profile = coordinator.profile_cluster(round(seconds / INTERVAL), INTERVAL, cpu_budget=CPU_BUDGET)
    return (peer.cpu_seconds(pids) - before) / (time.monotonic() - began), profile


def cost(report: Report) -> None:
    timer, awaiter = Timer.remote(), Awaiter.remote()
    blockers = [Blocker.remote() for _ in range(WAITERS)]
    ray.get([actor.__ray_ready__.remote() for actor in (timer, awaiter, *blockers)])
    lengths = [(0.05, 0.2, 1.0, 9999)[number % 4] for number in range(WAITERS)]
    _calls = [
        actor.keep_waiting.remote(timer, seconds)
        for blocker, seconds in zip(blockers, lengths, strict=True)
        for actor in (blocker, awaiter)
    ]
    coordinator.profile_cluster(100, INTERVAL)
    (record,) = own_actors("Agent")
    agent = ray.get_actor(record.name, NAMESPACE)
    per_tick: dict[bool, list[float]] = {True: [], False: []}
    for is_on in (False, True) * TURNS:
        ray.get(agent.__ray_call__.remote(_switch_waits, is_on))
        cores, profile = agent_cores(TURN_SECONDS)
        assert any(wait.tasks for wait in profile.columns.waits) == is_on
        (node,) = profile.nodes.values()
        per_tick[is_on].append(cores * node.effort.seconds / node.effort.ticks * 1e6)
    with_waits, without = (statistics.median(per_tick[is_on]) for is_on in (True, False))
    note = f"{with_waits:.0f} us a tick, against {without:.0f}"
    report.figure(
        "Extra agent CPU on a job that mostly waits", 100 * (with_waits / without - 1), "%", 15, note
    )
    for actor in (timer, awaiter, *blockers):
        ray.kill(actor)


@ray.remote(num_cpus=0)
class Stuck:
    """Its first call sleeps, and the others queue behind it."""

    def value(self, seconds: float) -> None:
        time.sleep(seconds)


def many(report: Report) -> None:
    for form in ("resting", "changing"):
        timer, blocker = Stuck.remote(), Blocker.remote()
        call = blocker.wait_for_many.remote(form, timer).task_id().hex()
        while not any(wait.tasks for wait in seen_by_task(agent_cores(0.5)[1]).get(call, ())):
            pass
        cores, profile = agent_cores(TURN_SECONDS)
        waits = {wait: count for wait, count in seen_by_task(profile)[call].items() if wait.tasks}
        whole = sum(count for wait, count in waits.items() if len(wait.tasks) == MANY) / sum(waits.values())
        note = f"{whole:.0%} of its samples name them all"
        report.figure(
            f"Agent CPU with a {form} wait on {MANY:,} references", cores, "cores", CPU_BUDGET, note
        )
        for actor in (timer, blocker):
            ray.kill(actor)


def main() -> int:
    parts, report = chosen(edges, cost, many), Report()
    with local_cluster(nodes=1):
        coordinator.start(port=0)
        for part in parts:
            part(report)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())

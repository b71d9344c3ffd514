"""The critical view against each job's own clock, and false alarms on healthy jobs.

python -m benchmarks.critical [shares] [healthy]
"""

import asyncio
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import ray

import coordinator
from benchmarks.report import Report, chosen
from tests.support.clusters import local_cluster, on

JOB_SECONDS = 6
HEALTHY_PROFILES = 200
AT_ONCE = 5
ALARMS = ("deadlock", "unschedulable")


# Each step returns how long it took, by its own name, with the times of the steps that it waited for.
def timed(name: str, began: float, before: Counter | None = None) -> Counter:
    return Counter({name: time.perf_counter() - began}) + (before or Counter())


def extract(seconds: float) -> Counter:
    began = time.perf_counter()
    time.sleep(seconds)
    return timed("extract", began)


def transform(seconds: float, before: Counter | None = None) -> Counter:
    began = time.perf_counter()
    while time.perf_counter() < began + seconds:
        pass
    return timed("transform", began, before)


def store(seconds: float, before: Counter | None = None) -> Counter:
    began = time.perf_counter()
    time.sleep(seconds)
    return timed("store", began, before)


async def reply(seconds: float, before: Counter) -> Counter:
    began = time.perf_counter()
    await asyncio.sleep(seconds)
    return timed("reply", began, before)


extract_task, transform_task, store_task = (
    ray.remote(step).options(**on(node)) for node, step in ((1, extract), (0, transform), (1, store))
)


@ray.remote(**on(0))
def middle() -> Counter:
    return transform(0.3, ray.get(extract_task.remote(0.6)))


@ray.remote(**on(1))
class Api:
    async def handle(self) -> Counter:
        return await reply(0.7, await transform_task.remote(0.5))


@ray.remote(**on(1))
class Bystander:
    def hum(self) -> None:
        while True:
            time.sleep(0.01)


def chain() -> Counter:
    return store(0.2, ray.get(middle.remote()))


def fan_out() -> Counter:
    """The job waits for the slowest, and so for none of the others."""
    *_, slowest = ray.get([extract_task.remote(0.2), extract_task.remote(0.4), store_task.remote(0.8)])
    return transform(0.25, slowest)


def pipeline() -> Counter:
    return ray.get(store_task.remote(0.3, transform_task.remote(0.8, extract_task.remote(0.5))))


def shares(report: Report) -> None:
    api, bystander = Api.remote(), Bystander.remote()
    bystander.hum.remote()
    jobs = {
        "a chain": chain,
        "a fan-out": fan_out,
        "a pipeline": pipeline,
        "an async actor": lambda: ray.get(api.handle.remote()),
    }
    for name, job in jobs.items():
        for _ in range(2):
            job()  # its workers start
        clock = Counter()
        with coordinator.record() as recording:
            end = time.perf_counter() + JOB_SECONDS
            while time.perf_counter() < end:
                clock += job()
        profile = recording.profile
        seen = {row.name.partition(" (")[0]: row.total_seconds for row in profile.functions(view="critical")}
        steps = (*clock, "Bystander.hum")
        errors = {step: 100 * abs(seen.get(step, 0.0) - clock[step]) / profile.seconds for step in steps}
        worst = max(errors, key=errors.__getitem__)
        report.figure(f"Critical share, {name}: worst error", errors[worst], "points", 5, worst)
    for actor in (api, bystander):
        ray.kill(actor)


@ray.remote(num_cpus=1)
def leaf() -> None:
    time.sleep(0.3)


@ray.remote(num_cpus=1)
def nested(depth: int) -> None:
    ray.get([nested.remote(depth - 1) if depth else leaf.remote() for _ in range(2)])


@ray.remote(num_cpus=0)
class Slow:
    def work(self) -> None:
        time.sleep(2.5)


@ray.remote(num_cpus=0, max_concurrency=2)
class Roomy:
    """It is called back while it waits, and has a thread for that."""

    def ask(self, partner, me) -> None:
        ray.get(partner.call_back.remote(me))

    def call_back(self, caller) -> None:
        ray.get(caller.answer.remote())

    def answer(self) -> None:
        time.sleep(2.5)


@ray.remote(num_cpus=0)
class Impatient:
    """It is called back and has no room, but the wait has a timeout."""

    def ask(self, partner, me) -> None:
        ray.get(partner.call_back.remote(me))

    def call_back(self, caller) -> None:
        ray.wait([caller.answer.remote()], timeout=2.5)

    def answer(self) -> None:
        pass


def healthy(report: Report) -> None:
    slow, pairs = Slow.remote(), [(kind.remote(), kind.remote()) for kind in (Roomy, Impatient)]
    loads = [
        lambda: ray.get(nested.remote(1)),
        lambda: ray.get([leaf.remote() for _ in range(60)]),
        lambda: ray.get([slow.work.remote() for _ in range(4)]),
        *(lambda a=a, b=b: ray.get(a.ask.remote(b, a)) for a, b in pairs),
    ]
    stop = threading.Event()

    def repeat(load) -> None:
        while not stop.is_set():
            load()

    def look(number: int) -> list[str]:
        profile = coordinator.profile_cluster(30 + number % 30)  # equal requests would share a round
        assert any(wait.tasks for wait in profile.columns.waits), profile
        return [each.message for each in profile.findings if each.kind in ALARMS]

    for load in loads:
        threading.Thread(target=repeat, args=(load,), daemon=True).start()
    with ThreadPoolExecutor(AT_ONCE) as pool:
        alarms = [each for each in pool.map(look, range(HEALTHY_PROFILES)) if each]
    stop.set()
    measure = f"Of {HEALTHY_PROFILES} profiles of healthy jobs, those with an alarm"
    report.figure(measure, len(alarms), "", 0, alarms[0][0] if alarms else "")


def main() -> int:
    parts, report = chosen(shares, healthy), Report()
    with local_cluster(cpus=2):
        coordinator.start(port=0)
        for part in parts:
            part(report)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())

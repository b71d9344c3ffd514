"""Jobs that go on, but wait for one thing."""

import asyncio
import gc
import time

import ray

from benchmarks.casebook.case import SLOW, case
from benchmarks.casebook.jobs import MS, Numbered, started


def parse_rows():
    sum(range(20 * MS))


def repair_rows():
    sum(range(200 * MS))


@ray.remote
class Shard(Numbered):
    def process(self, has_bad_rows):
        parse_rows()
        if has_bad_rows:
            repair_rows()


@case(SLOW, "repair_rows", who="Shard(2)", has_fix=True)
def one_shard_has_bad_rows(fixed=False):
    shards = started([Shard.remote(number) for number in range(3)])
    while True:
        ray.get([each.process.remote(n == 2 and not fixed) for n, each in enumerate(shards)])
        yield


def retry_request():
    time.sleep(0.6)


@ray.remote
def crawl(is_throttled):
    time.sleep(0.15)
    if is_throttled:
        retry_request()


@case(SLOW, "retry_request", has_fix=True)
def one_task_of_each_wave_is_throttled(fixed=False):
    while True:
        ray.get([crawl.remote(n == 0 and not fixed) for n in range(4)])
        yield


@ray.remote
class Meeting:
    def __init__(self, size):
        self.size, self.count, self.event = size, 0, asyncio.Event()

    async def arrive(self):
        event = self.event
        self.count += 1
        if self.count % self.size == 0:
            self.event = asyncio.Event()
            event.set()
        await event.wait()


def read_from_cold_storage():
    time.sleep(0.2)


@ray.remote
class Peer(Numbered):
    def run(self, meeting, is_cold):
        for _ in range(2):
            time.sleep(0.05)
            if is_cold:
                read_from_cold_storage()
            ray.get(meeting.arrive.remote())


@case(SLOW, "read_from_cold_storage", who="Peer(1)", has_fix=True)
def peers_wait_at_a_barrier_for_one(fixed=False):
    meeting, peers = Meeting.remote(3), started([Peer.remote(number) for number in range(3)])
    while True:
        ray.get([each.run.remote(meeting, n == 1 and not fixed) for n, each in enumerate(peers)])
        yield


def write_journal():
    time.sleep(0.04)


@ray.remote
class ParameterStore:
    def push(self, keeps_journal):
        if keeps_journal:
            write_journal()


@ray.remote
def optimize(store, keeps_journal):
    for _ in range(3):
        time.sleep(0.03)
        ray.get(store.push.remote(keeps_journal))


@case("bottleneck", "write_journal", has_fix=True)
def tasks_queue_for_one_actor(fixed=False):
    store = ParameterStore.remote()
    while True:
        ray.get([optimize.remote(store, not fixed) for _ in range(4)])
        yield


@ray.remote
class Batcher:
    def __init__(self, fixed):
        self.vocabulary = [{"id": [number]} for number in range(400_000)]
        if fixed:
            gc.disable()

    def batch(self):
        return len([(number, [number]) for number in range(150_000)])


@case("bottleneck", "batch", has_fix=True)
def the_collector_walks_a_large_heap(fixed=False):
    batcher = Batcher.remote(fixed)
    while True:
        ray.get([batcher.batch.remote() for _ in range(4)])
        yield


def score_candidates():
    for _ in range(400):
        sum(range(MS // 10))


@ray.remote(max_concurrency=4)
class Scorer:
    def score(self):
        score_candidates()


@case("gil_contention", "score_candidates")
def threads_of_an_actor_share_the_gil():
    scorer = Scorer.remote()
    while True:
        ray.get([scorer.score.remote() for _ in range(16)])
        yield


def look_up_user():
    time.sleep(0.05)


@ray.remote
class Frontend:
    async def handle(self, fixed):
        await asyncio.to_thread(look_up_user) if fixed else look_up_user()
        await asyncio.sleep(0.05)


@case("blocked_event_loop", "look_up_user", has_fix=True)
def a_sync_call_in_an_async_actor(fixed=False):
    frontend = Frontend.remote()
    while True:
        ray.get([frontend.handle.remote(fixed) for _ in range(6)])
        yield


def renew_lease():
    time.sleep(2.5)


@ray.remote
class Simulator(Numbered):
    def advance(self, renews):
        if renews:
            renew_lease()
        sum(range(5 * MS))
        time.sleep(0.02)


@case("stall", "renew_lease", who="Simulator(0)", seconds=7)
def one_actor_stands_still_once():
    simulators = started([Simulator.remote(number) for number in range(3)])
    due = time.monotonic() + 3.5
    while True:
        renews = time.monotonic() > due
        due += renews * 3600
        ray.get([each.advance.remote(renews and n == 0) for n, each in enumerate(simulators)])
        yield


@ray.remote
def classify(item):
    time.sleep(0.05)
    return item


def post_result(result):
    time.sleep(0.06)


@case("bottleneck", "post_result", has_fix=True)
def the_driver_posts_each_result(fixed=False):
    while True:
        for result in ray.get([classify.remote(item) for item in range(8)]):
            if not fixed:
                post_result(result)
        yield


def merge_results(results):
    sum(range(300 * MS))


@case("bottleneck", "merge_results", has_fix=True)
def the_driver_computes_between_waves(fixed=False):
    while True:
        results = ray.get([classify.remote(item) for item in range(8)])
        if not fixed:
            merge_results(results)
        yield


def query_warehouse():
    time.sleep(0.5)


@ray.remote
def fetch_table(is_cached):
    if not is_cached:
        query_warehouse()


@ray.remote
def build_report(is_cached):
    ray.get([fetch_table.remote(is_cached), classify.remote(0)])
    time.sleep(0.1)


@ray.remote(num_cpus=0)
class Auditor:
    def audit(self):
        while True:
            sum(range(MS))
            time.sleep(0.002)


@case("bottleneck", "query_warehouse", has_fix=True)
def a_deep_call_is_slow_beside_a_hot_bystander(fixed=False):
    auditor = Auditor.remote()
    auditor.audit.remote()
    while True:
        ray.get(build_report.remote(fixed))
        yield


def decompress_frame():
    time.sleep(0.15)


@ray.remote
def stream_frames():
    for number in range(5):
        decompress_frame()
        yield number


@case("bottleneck", "decompress_frame")
def a_generator_feeds_its_consumers_slowly():
    while True:
        ray.get([classify.remote(frame) for frame in stream_frames.remote()])
        yield


def reset_environment():
    time.sleep(0.4)


def update_policy():
    time.sleep(0.5)


@ray.remote
class Rollouts(Numbered):
    def collect(self, resets):
        if resets:
            reset_environment()
        for _ in range(10):
            sum(range(MS))
            time.sleep(0.01)


@ray.remote
class Learner:
    def learn(self, batches, is_slow):
        ray.get(batches)
        update_policy() if is_slow else time.sleep(0.03)


def reinforce(slow_resets, slow_updates):
    learner, *workers = started([Learner.remote(), *(Rollouts.remote(number) for number in range(3))])
    while True:
        batches = [each.collect.remote(slow_resets and n == 2) for n, each in enumerate(workers)]
        ray.get(learner.learn.remote(batches, slow_updates))
        yield


@case(SLOW, "reset_environment", who="Rollouts(2)", has_fix=True)
def one_environment_resets_slowly(fixed=False):
    yield from reinforce(slow_resets=not fixed, slow_updates=False)


@case("bottleneck", "update_policy", has_fix=True)
def rollouts_wait_for_the_learner(fixed=False):
    yield from reinforce(slow_resets=False, slow_updates=not fixed)

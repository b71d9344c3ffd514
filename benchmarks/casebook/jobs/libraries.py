"""Jobs on Ray Data, Serve and Tune."""

import asyncio
import glob
import os
import time

from benchmarks.casebook.case import STILL, case
from benchmarks.casebook.jobs import FOR_EVER, MS, started
from benchmarks.casebook.jobs.hangs import Indexer


def dataset(blocks):
    import ray.data

    return ray.data.range(blocks, override_num_blocks=blocks)


def normalize(batch):
    time.sleep(0.1)
    return batch


def run_model():
    time.sleep(0.3)


class Embed:
    def __call__(self, batch):
        run_model()
        return batch


@case("bottleneck", "run_model", settle=3)
def one_operator_limits_a_pipeline():
    rows = dataset(400).map_batches(normalize).map_batches(Embed, concurrency=1, num_cpus=0.5)
    for _ in rows.iter_batches(batch_size=1):
        yield


@case(settle=5)
def an_even_pipeline():
    for _ in dataset(1000).map_batches(normalize).iter_internal_ref_bundles():
        yield


def geocode(sign):
    open(sign, "w").close()
    time.sleep(FOR_EVER)


def locate(batch, sign):
    if batch["id"][0] == 2:
        geocode(sign)
    return batch


@case(STILL, "geocode", seconds=3, settle=4)
def one_block_is_left():
    yield lambda: os.path.exists("begun")
    dataset(6).map_batches(locate, fn_args=[os.path.abspath("begun")]).materialize()


@case("unschedulable", "actors_leave_a_dataset_no_cpu", settle=3)
def actors_leave_a_dataset_no_cpu():
    _pool = started([Indexer.remote(), Indexer.remote()])
    rows = dataset(4).map_batches(normalize)
    yield
    rows.materialize()


def rerank_with_the_large_model():
    time.sleep(0.08)


def read_profile(seconds):
    time.sleep(seconds)


class Reranker:
    def rerank(self, is_large):
        rerank_with_the_large_model() if is_large else sum(range(2 * MS))


class Search:
    def __init__(self, reranker):
        self.reranker, self.requests = reranker, 0

    async def __call__(self, request):
        path = request.url.path
        self.requests += 1
        if path == "/sync":
            read_profile(0.05)
        elif path == "/rare" and self.requests % 40 == 0:
            read_profile(0.35)
        await asyncio.sleep(0.01)
        await self.reranker.rerank.remote(path == "/large")


def serving(app):
    from ray import serve

    serve.start(http_options={"host": "127.0.0.1", "port": int(os.environ["CASEBOOK_PORT"])})
    serve.run(app)
    yield
    time.sleep(FOR_EVER)


def search_app():
    from ray import serve

    options = {"ray_actor_options": {"num_cpus": 0}}
    reranker = serve.deployment(Reranker, max_ongoing_requests=1, **options)
    search = serve.deployment(Search, max_ongoing_requests=100, **options)
    yield from serving(search.bind(reranker.bind()))


@case("blocked_event_loop", "read_profile", load=("/sync", 4, 0.0))
def a_handler_blocks_its_replica():
    yield from search_app()


@case("bottleneck", "rerank_with_the_large_model", load=("/large", 6, 0.0))
def a_deployment_is_saturated():
    yield from search_app()


@case(("blocked_event_loop", "stall"), "read_profile", load=("/rare", 2, 0.1), seconds=8)
def a_rare_request_blocks_the_others():
    yield from search_app()


@case(load=("/", 2, 0.05))
def an_app_with_room():
    yield from search_app()


def upload_artifact():
    time.sleep(FOR_EVER)


def objective(config):
    from ray import tune

    for step in range(100_000):
        time.sleep(0.1)
        if step == 3 and config["hangs"]:
            upload_artifact()
        if step == 2:
            open(f"{config['folder']}/{os.getpid()}.begun", "w").close()
        tune.report({"loss": 1 / (step + 1)})


def sweep(hangs):

    from ray import tune

    space = {"hangs": tune.grid_search(hangs), "folder": os.getcwd()}
    tuner = tune.Tuner(
        objective, param_space=space, run_config=tune.RunConfig(storage_path=os.getcwd(), verbose=0)
    )
    yield lambda: len(glob.glob("*.begun")) == len(hangs)
    tuner.fit()


@case(STILL, "upload_artifact", settle=1)
def one_trial_hangs():
    yield from sweep([False, True, False])


@case()
def even_trials():
    yield from sweep([False, False, False])

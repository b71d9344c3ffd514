"""Jobs that leak or die, and jobs that use much memory in a healthy way."""

import ctypes
import multiprocessing
import time
from collections import deque
from functools import partial
from itertools import count

import numpy as np
import ray

from benchmarks.casebook.case import case
from benchmarks.casebook.jobs import FOR_EVER, MS, Numbered, started

MB = 10**6
GROWS = "memory_growth"
filled = partial(np.ones, dtype=np.uint8)


@ray.remote
class Explorer(Numbered):
    def __init__(self, number, most_games):
        super().__init__(number)
        self.games = deque(maxlen=most_games)

    def archive(self):
        self.games.append(filled(2 * MB))

    def play(self):
        sum(range(5 * MS))
        self.archive()
        time.sleep(0.05)


def explore(*limits):
    explorers = started([Explorer.remote(number, most) for number, most in enumerate(limits)])
    while True:
        ray.get([each.play.remote() for each in explorers])
        yield


@case(GROWS, "archive", who="Explorer(2)", seconds=6)
def one_of_three_keeps_every_game():
    yield from explore(4, 4, None)


@case(seconds=6)
def replay_buffers_fill_up():
    yield from explore(40, 50, 45)


def index_words(index, page):
    for position in range(4000):
        index[f"{page}:{position}"] = (page, position)


@ray.remote
def crawl():
    index = {}
    for page in count():
        time.sleep(0.1)
        index_words(index, page)


@case(GROWS, "index_words", seconds=10, settle=2)
def a_loop_in_one_call_keeps_small_objects():
    crawling = crawl.remote()
    yield
    ray.get(crawling)


@ray.remote
def render(size):
    time.sleep(0.1)
    return bytes(size)


def enlarge(image):
    return np.repeat(np.frombuffer(image, np.uint8), 50)


@case(GROWS, "enlarge", seconds=6)
def the_driver_keeps_its_results():
    film = []
    while True:
        film += map(enlarge, ray.get([render.remote(10_000) for _ in range(4)]))
        yield


@case(GROWS, "the_driver_keeps_references", seconds=6)
def the_driver_keeps_references():
    snapshots = []
    while True:
        snapshots.append(ray.put(filled(2 * MB)))
        ray.get([render.remote(1) for _ in range(4)])
        yield


@ray.remote
class Recorder:
    def __init__(self):
        self.clips = []

    def record(self):
        self.clips.append(ray.put(filled(8 * MB)))
        time.sleep(0.1)


@case(GROWS, "record", seconds=8, settle=3)
def kept_objects_are_spilled():
    recorder = Recorder.remote()
    while True:
        ray.get(recorder.record.remote())
        yield


@ray.remote(num_cpus=0)
class Session:
    def serve(self):
        while True:
            time.sleep(0.2)
            sum(range(MS))


@case(GROWS, "serve", seconds=16)
def every_request_leaves_an_actor():
    sessions = []
    while True:
        sessions.append(Session.options(resources={"node1": 1}).remote())
        sessions[-1].serve.remote()
        for _ in range(8):
            ray.get([render.remote(1) for _ in range(4)])
        yield


def prefetch():
    seen = []
    while True:
        seen.append(filled(MB))
        time.sleep(0.05)


@ray.remote
def evaluate():
    child = multiprocessing.get_context("fork").Process(target=prefetch, daemon=True)
    child.start()
    while child.is_alive():
        sum(range(5 * MS))
        time.sleep(0.05)


@case(GROWS, "prefetch", seconds=6, settle=2)
def a_child_process_leaks():
    evaluating = evaluate.remote()
    yield
    ray.get(evaluating)


def decode_header():
    time.sleep(0.3)
    ctypes.string_at(0)


@ray.remote
class Decoder(Numbered):
    def decode(self, is_damaged):
        time.sleep(0.05)
        if is_damaged:
            decode_header()


@case("died", "decode_header", who="Decoder(1)", seconds=8)
def a_worker_crashes_in_native_code():
    decoders = started([Decoder.remote(number) for number in range(3)])
    for step in count():
        calls = [each.decode.remote(step == 90 and at == 1) for at, each in enumerate(decoders)]
        ray.wait(calls, num_returns=len(calls))
        yield


def load_weights(layers):
    weights = []
    for _ in range(layers):
        time.sleep(0.1)
        weights.append(filled(4 * MB))
    return weights


@ray.remote
def serve_model(layers):
    weights = load_weights(layers)
    while weights:
        filled(20 * MB).sum()
        time.sleep(0.05)


def three_models(layers):
    serving = [serve_model.remote(layers) for _ in range(3)]
    yield
    time.sleep(FOR_EVER)
    del serving


@case(seconds=8, settle=1)
def models_load_and_then_borrow():
    yield from three_models(40)


@case(settle=2)
def models_are_still_loading():
    yield from three_models(100)


@ray.remote
class Learner:
    def __init__(self):
        import torch

        layers = [torch.nn.Linear(512, 512) for _ in range(6)]
        self.model = torch.nn.Sequential(*layers)
        self.optimizer = torch.optim.Adam(self.model.parameters())
        self.outputs = []

    def forward(self):
        import torch

        return self.model(torch.rand(256, 512)).square().mean()

    def learn(self, keeps_graphs):
        while True:
            self.optimizer.zero_grad()
            self.forward().backward()
            self.optimizer.step()
            validation = self.forward()
            self.outputs.append(validation if keeps_graphs else validation.item())
            time.sleep(0.2)


def two_learners(*keeps_graphs):
    learners = started([Learner.remote() for _ in keeps_graphs])
    for learner, keeps in zip(learners, keeps_graphs, strict=True):
        learner.learn.remote(keeps)
    yield
    time.sleep(FOR_EVER)


@case(GROWS, "forward", "learn", seconds=10)
def losses_keep_their_graphs():
    yield from two_learners(False, True)


@case(seconds=10, settle=0)
def training_warms_up():
    yield from two_learners(False, False)


def normalise(batch):
    return {"data": batch["data"] / 2.0}


@case(seconds=10)
def a_dataset_of_large_blocks_streams():
    import ray.data

    blocks = ray.data.range_tensor(200_000, shape=(100, 100), override_num_blocks=4000)
    for _ in blocks.map_batches(normalise, batch_size=None).iter_batches(batch_size=None):
        yield

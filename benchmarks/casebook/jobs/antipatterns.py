"""Jobs that use Ray in one of the ways that its manual warns of."""

import itertools
import time

import numpy as np
import ray

from benchmarks.casebook.case import case
from benchmarks.casebook.jobs import started


@ray.remote
def thumbnail(number):
    time.sleep(0.12)


@case("low_parallelism", "a_get_in_the_loop", has_fix=True)
def a_get_in_the_loop(fixed=False):
    ray.get([thumbnail.remote(number) for number in range(8)])
    while True:
        if fixed:
            ray.get([thumbnail.remote(number) for number in range(8)])
        else:
            for number in range(8):
                ray.get(thumbnail.remote(number))
        yield


@ray.remote
class Translator:
    def translate(self, text):
        time.sleep(0.1)


@case("low_parallelism", "a_pool_is_called_in_turn", has_fix=True)
def a_pool_is_called_in_turn(fixed=False):
    pool = started([Translator.remote() for _ in range(3)])
    while True:
        if fixed:
            ray.get([each.translate.remote("text") for each in pool])
        else:
            for each in pool:
                ray.get(each.translate.remote("text"))
        yield


@ray.remote
def squares(numbers):
    return [number * number for number in numbers]


@case("overhead", "a_task_for_each_number", has_fix=True)
def a_task_for_each_number(fixed=False):
    size = 250 if fixed else 1
    while True:
        ray.get([squares.remote(range(first, first + size)) for first in range(0, 1000, size)])
        yield


@ray.remote
def price(tariffs, item):
    return len(tariffs) + item


@case("overhead", "a_large_argument_by_value")
def a_large_argument_by_value():
    tariffs = {f"item {number}": (number, 0.5) for number in range(60_000)}
    while True:
        ray.get([price.remote(tariffs, item) for item in range(8)])
        yield


@ray.remote
class Exporter:
    def __init__(self):
        self.records = [{"id": number, "tags": [str(number)]} for number in range(60_000)]

    def export(self):
        return self.records


@case("overhead", "a_large_result_is_fetched_to_be_counted")
def a_large_result_is_fetched_to_be_counted():
    exporter = Exporter.remote()
    while True:
        len(ray.get(exporter.export.remote()))
        yield


@case("overhead", "a_new_actor_for_each_item", seconds=6, has_fix=True)
def a_new_actor_for_each_item(fixed=False):
    kept = Translator.remote()
    while True:
        translator = kept if fixed else Translator.remote()
        ray.get(translator.translate.remote("text"))
        yield


@ray.remote
class Counter:
    def add(self, amount):
        return amount


@case("overhead", "a_round_trip_for_each_increment")
def a_round_trip_for_each_increment():
    counter = Counter.remote()
    while True:
        for _ in range(200):
            ray.get(counter.add.remote(1))
        yield


@ray.remote
class Solver:
    def solve(self):
        from threadpoolctl import threadpool_limits

        with threadpool_limits(12):
            matrix = np.random.default_rng(0).random((300, 300))
            np.linalg.eigh(matrix @ matrix.T)


@case("cpu_starved", "solve", settle=1)
def more_native_threads_than_cores():
    solvers = started([Solver.remote() for _ in range(2)])
    yield
    while True:
        ray.get([each.solve.remote() for each in solvers])


@ray.remote
def row_sum(matrix, row):
    return float(matrix[row].sum())


@case("overhead", "a_large_array_by_value", has_fix=True)
def a_large_array_by_value(fixed=False):
    matrix = np.ones((4000, 1000))
    argument = ray.put(matrix) if fixed else matrix
    while True:
        ray.get([row_sum.remote(argument, row) for row in range(4)])
        yield


@case("overhead", "a_function_is_defined_anew_in_the_loop")
def a_function_is_defined_anew_in_the_loop():
    weights = {number: str(number) for number in range(40_000)}
    for epoch in itertools.count():

        @ray.remote
        def evaluate(epoch=epoch):
            return len(weights) + epoch

        ray.get(evaluate.remote())
        yield


@ray.remote(max_calls=1)
def render():
    time.sleep(0.1)


@case("overhead", "each_task_ends_its_worker", seconds=6)
def each_task_ends_its_worker():
    while True:
        ray.get(render.remote())
        yield


@ray.remote
def ingest_folder(files):
    for number in range(files):
        ray.get(thumbnail.remote(number))


@case("low_parallelism", "ingest_folder", settle=2)
def a_get_in_the_loop_of_a_task():
    yield
    ray.get(ingest_folder.remote(1000))

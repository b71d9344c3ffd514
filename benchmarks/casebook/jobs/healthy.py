"""Jobs in which there is nothing to change. The libraries' healthy jobs are beside their faulty ones."""

import asyncio
import random
import time

import ray

from benchmarks.casebook.case import case
from benchmarks.casebook.jobs import FOR_EVER, MS, antipatterns, slow, started


@ray.remote
def simulate(seconds):
    sum(range(10 * MS))
    time.sleep(seconds)


@case()
def even_waves():
    while True:
        ray.get([simulate.remote(0.3) for _ in range(4)])
        yield


@case()
def a_long_queue_of_tasks_that_vary():
    lengths = random.Random(0)
    ray.get([simulate.remote(0.1) for _ in range(8)])
    yield
    ray.get([simulate.remote(lengths.uniform(0.1, 0.6)) for _ in range(1000)])


@case()
def a_window_of_tasks_in_flight():
    flying = []
    while True:
        flying += [simulate.remote(0.2) for _ in range(8 - len(flying))]
        _, flying = ray.wait(flying)
        yield


@ray.remote
def divide(depth):
    ray.get([divide.remote(depth - 1) if depth else simulate.remote(0.3) for _ in range(2)])


@case()
def a_tree_of_tasks():
    while True:
        ray.get(divide.remote(1))
        yield


@case()
def peers_in_step():
    yield from slow.peers_wait_at_a_barrier_for_one(fixed=True)


@case()
def a_pool_that_is_called_together():
    yield from antipatterns.a_pool_is_called_in_turn(fixed=True)


@case()
def even_rollouts():
    yield from slow.reinforce(slow_resets=False, slow_updates=False)


@ray.remote
class Chat:
    async def answer(self, seconds):
        await asyncio.sleep(seconds)


@case()
def an_async_actor_with_many_calls():
    chat, lengths = Chat.remote(), random.Random(0)
    while True:
        ray.get([chat.answer.remote(lengths.uniform(0.1, 0.3)) for _ in range(30)])
        yield


@ray.remote
class Poller:
    def poll(self):
        while True:
            sum(range(2 * MS))
            time.sleep(0.05)


@case()
def a_driver_that_only_keeps_its_actors_alive():
    pollers = started([Poller.remote() for _ in range(2)])
    for each in pollers:
        each.poll.remote()
    yield
    time.sleep(FOR_EVER)

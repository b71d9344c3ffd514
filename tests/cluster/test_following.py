"""A request for one task follows its waits to the other node, and to nothing else."""

import ray

import coordinator
from tests.support.clusters import on
from tests.support.jobs import rest, wait_for


@ray.remote(**on(1))
class Holder:
    def hold(self, gate):
        rest(gate)

    def queued(self):
        pass


@ray.remote(**on(0))
def middle(calls):
    ray.get(calls)


@ray.remote(**on(1))
def outer(refs):
    ray.get(refs)


@ray.remote(**on(1))
def unrelated(gate):
    rest(gate)


def test_a_dump_and_a_profile_reach_the_actor_that_a_call_is_queued_behind(gate):
    holder = Holder.remote()
    others = [holder.hold.remote(gate), unrelated.remote(gate)]
    gate.wait_for_arrivals(2)
    ref = outer.remote([middle.remote([holder.queued.remote()])])
    chain = {"outer", "middle", "Holder.hold"}

    def working(dump):
        return {thread.vertex for thread in dump.threads if thread.task_id}

    assert wait_for(lambda: (found := working(coordinator.dump(ref))) >= chain and found) == chain
    profile = coordinator.profile_task(ref, max=30)
    gate.open()
    ray.get([ref, *others])

    assert profile.vertices.keys() == chain and profile.asked == [ref.task_id().hex()]
    assert 25 <= profile.vertices["outer"].samples <= 30

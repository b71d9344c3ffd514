"""Pending work, as the installed Ray records it."""

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

import coordinator
from tests.support.jobs import rest, wait_for

HALF = {"num_cpus": 0, "resources": {"node1": 50}}


@ray.remote
class Holder:
    def __init__(self, gate=None):
        if gate:
            rest(gate)

    def ping(self):
        pass


@ray.remote
def featurize(*parts):
    pass


@ray.remote(num_cpus=0, resources={"node0": 100})
def outer(gate):
    inner = featurize.options(num_cpus=0, resources={"node0": 1}).remote()
    gate.arrive()
    try:
        ray.get(inner)
    finally:
        ray.cancel(inner)


def test_each_kind_of_pending_work_has_its_reason(gate, http):
    holders = [Holder.options(**HALF).remote() for _ in range(2)]
    slow = Holder.remote(gate)
    ray.get([each.ping.remote() for each in holders])
    group = placement_group([{"CPU": 1, "GPU": 1}] * 2)
    inside = PlacementGroupSchedulingStrategy(group)
    refs = [featurize.options(**HALF).remote() for _ in range(3)]
    refs += [featurize.remote(refs[0]), featurize.options(scheduling_strategy=inside).remote()]
    refs += [outer.remote(gate), slow.ping.remote()]
    third = Holder.options(**HALF).remote()
    try:
        gate.wait_for_arrivals(2)
        wait_for(lambda: http.get("api/targets")["pending"] == 8)
        dump, profile = coordinator.dump(), coordinator.profile_cluster(max=50)
    finally:
        for ref in refs:
            ray.cancel(ref)
        ray.kill(third)
        remove_placement_group(group)

    assert sorted((each.reason, each.kind, each.name, each.count) for each in profile.pending) == [
        ("actor_not_up", "task", "Holder.ping", 1),
        ("argument", "task", "featurize", 1),
        ("no_node", "placement_group", "", 1),
        ("placement_group", "task", "featurize", 1),
        ("resources_taken", "actor", "Holder", 1),
        ("resources_taken", "task", "featurize", 1),
        ("resources_taken", "task", "featurize", 3),
    ]
    found = {
        each.message.partition(". ")[0]: each for each in profile.findings if each.kind == "unschedulable"
    }
    circular = "1 `featurize` task cannot start: it wants 1 of `node0`, and 1 `outer` task holds all 100"
    assert found.keys() == {
        "1 placement group cannot start: it wants 2 GPUs, and no node has one",
        "1 `Holder` actor cannot start: it wants 50 of `node1`, and 2 other idle `Holder` actors hold 100",
        "3 `featurize` tasks cannot start: they want 50 of `node1` each, and 2 idle `Holder` actors hold 100",
        circular,
    }
    assert found[circular].frame.startswith("outer (")
    assert "cannot start" in dump.summary
    assert http.get(f"api/profiles/{profile.id}")["pending"][0]["group_ids"] == [group.id.hex()]

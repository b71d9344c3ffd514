"""Ray hands out GPUs that exist only for NVML, and the agent ties each to its holder."""

import time

import ray
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

import coordinator
from tests.support.clusters import local_cluster
from tests.support.gpus import NOT_SUPPORTED, stand_in


@ray.remote(num_cpus=0)
class Loader:
    def decode(self):
        time.sleep(0.2)


@ray.remote(num_gpus=1, num_cpus=0)
class Trainer:
    def __repr__(self):
        return f"Trainer(gpu={ray.get_gpu_ids()[0]})"

    def fit(self, gate, loader):
        gate.arrive()
        while not gate.is_open():
            ray.get(loader.decode.remote())


def test_an_idle_gpu_leads_to_its_holder_and_on_to_the_loader(tmp_path, gate):
    # The raylet's places are not NVML's indexes.
    environment = stand_in(tmp_path, 95, NOT_SUPPORTED, 5) | {"CUDA_VISIBLE_DEVICES": "1,2,0"}
    with local_cluster(nodes=1, cpus=1, num_gpus=3, env=environment):
        coordinator.start(port=0)
        # As Ray Train does it.
        strategy = PlacementGroupSchedulingStrategy(placement_group([{"GPU": 1}] * 3))
        trainers, loader = (
            [Trainer.options(scheduling_strategy=strategy).remote() for _ in range(3)],
            Loader.remote(),
        )
        ray.get(loader.decode.remote())
        for each in trainers:
            each.fit.remote(gate, loader)
        gate.wait_for_arrivals(3)
        profile = coordinator.profile_cluster(70)

    [found] = [each for each in profile.findings if each.kind == "gpu_idle"]
    assert found.message.startswith("Trainer(gpu=2) of `Trainer.fit` holds GPU 2 (Stand-in T1)")
    assert (found.frame.partition(" ")[0], found.figures["gpus"]) == ("Loader.decode", 1)
    assert "load unknown, 2.0 GiB of 16.0 GiB, held by Trainer(gpu=1)" in str(profile)

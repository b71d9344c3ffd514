"""Jobs with PyTorch: Ray Train with DDP over gloo, and a plain actor with a loader."""

import os
import time
import zlib

import ray

from benchmarks.casebook.case import SLOW, STILL, case
from benchmarks.casebook.jobs import MS


def augment():
    sum(range(20 * MS))


class Samples:
    def __init__(self, augments):
        self.augments = augments

    def __len__(self):
        return 10**6

    def __getitem__(self, number):
        import torch

        if self.augments:
            augment()
        return torch.ones(256), number % 4


def write_checkpoint():
    zlib.compress(os.urandom(2**22), 9)


def average(loss):
    import torch.distributed

    torch.distributed.all_reduce(loss.detach())


def train(config):
    import ray.train.torch
    import torch

    rank, fault = ray.train.get_context().get_world_rank(), config["fault"]
    layers = torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 4)
    model = ray.train.torch.prepare_model(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(Samples(fault == "loader" and rank == 1), 8, num_workers=1)
    for step, (inputs, labels) in enumerate(loader):
        if step == 3:
            open(config["begun"], "w").close()
        time.sleep(0.02)  # stands for a GPU's share of the step
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if fault == "checkpoint" and rank == 0:
            write_checkpoint()
        if fault == "report" and rank == 1 and step == 4:
            ray.train.report({"loss": loss.item()})
        average(loss)


def two_ranks(fault):
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    trainer = TorchTrainer(
        train,
        train_loop_config={"fault": fault, "begun": os.path.abspath("begun")},
        scaling_config=ScalingConfig(num_workers=2),
        run_config=RunConfig(storage_path=os.getcwd()),
    )
    yield lambda: os.path.exists("begun")
    trainer.fit()


@case(SLOW, "augment", who="rank 1")
def one_rank_has_a_slow_loader():
    yield from two_ranks("loader")


@case(SLOW, "write_checkpoint", who="rank 0")
def one_rank_checkpoints_every_step():
    yield from two_ranks("checkpoint")


@case(("deadlock", *STILL), "train", who="rank 1")
def one_rank_reports_while_the_other_reduces():
    yield from two_ranks("report")


@case()
def even_ranks():
    yield from two_ranks("")


def decode_audio(batch):
    time.sleep(0.4)
    return batch


def consume(config):
    import ray.train

    for step, _ in enumerate(ray.train.get_dataset_shard("train").iter_batches(batch_size=1)):
        if step == 1:
            open(config["begun"], "w").close()
        time.sleep(0.02)


@case("bottleneck", "decode_audio", settle=2)
def ranks_wait_for_their_dataset():
    import ray.data
    from ray.train import RunConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    trainer = DataParallelTrainer(
        consume,
        train_loop_config={"begun": os.path.abspath("begun")},
        datasets={"train": ray.data.range(500, override_num_blocks=500).map_batches(decode_audio)},
        scaling_config=ScalingConfig(num_workers=2),
        run_config=RunConfig(storage_path=os.getcwd()),
    )
    yield lambda: os.path.exists("begun")
    trainer.fit()


@ray.remote
class FineTuner:
    def __init__(self):
        import torch

        self.batches = iter(torch.utils.data.DataLoader(Samples(augments=True), 8, num_workers=1))

    def step(self):
        next(self.batches)
        time.sleep(0.02)


@case("bottleneck", "augment")
def a_loader_from_the_constructor_is_slow():
    tuner = FineTuner.remote()
    while True:
        ray.get(tuner.step.remote())
        yield

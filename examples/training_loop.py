"""A Ray Train loop in which one rank holds up the others. It needs `ray[train]`.

rayflame run -o training.html examples/training_loop.py
"""

import tempfile
import time

import ray
import ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer


def step() -> None:
    time.sleep(0.1)  # stands in for an accelerator


def upload_logs() -> None:
    time.sleep(0.9)


def train_loop() -> None:
    for epoch in range(5):
        step()
        if ray.train.get_context().get_world_rank() == 2:
            upload_logs()
        ray.train.report({"epoch": epoch})  # a barrier


ray.init()
with tempfile.TemporaryDirectory() as results:
    scaling = ray.train.ScalingConfig(num_workers=3, resources_per_worker={"CPU": 0.25})
    run = ray.train.RunConfig(storage_path=results)
    DataParallelTrainer(train_loop, scaling_config=scaling, run_config=run).fit()
print("trained")

"""A Ray Data pipeline with no profiling code. It needs `ray[data]`.

rayflame run -o pipeline.html examples/data_pipeline.py
"""

import hashlib
import time

import ray


def tokenize(batch):
    batch["token"] = [hashlib.pbkdf2_hmac("sha256", str(row).encode(), b"", 2000)[0] for row in batch["id"]]
    return batch


def normalize(batch):
    batch["token"] = [token / 255 for token in batch["token"]]
    return batch


class Model:
    def __call__(self, batch):
        time.sleep(0.2)  # stands in for an accelerator
        return batch


ray.init(num_cpus=4)
tokens = (
    ray.data.range(4000, override_num_blocks=8).map_batches(tokenize).map_batches(normalize).materialize()
)
scores = tokens.map_batches(Model, batch_size=500, compute=ray.data.ActorPoolStrategy(size=2))
print(scores.materialize().count(), "rows")

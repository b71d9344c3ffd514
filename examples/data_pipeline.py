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
    batch["token"] = [sum(token / step for step in range(1, 3000)) for token in batch["token"].tolist()]
    return batch


class Model:
    def __call__(self, batch):
        time.sleep(0.3)  # stands in for an accelerator
        return batch


ray.init()
tokens = (
    ray.data.range(4000, override_num_blocks=4).map_batches(tokenize).map_batches(normalize).materialize()
)
pool = ray.data.ActorPoolStrategy(size=2)
scores = tokens.map_batches(Model, batch_size=500, num_cpus=0.25, compute=pool)
print(scores.materialize().count(), "rows")

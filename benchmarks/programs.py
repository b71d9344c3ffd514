"""Endless programs to be sampled. They know nothing of Ray, so that they also run as plain processes.

python benchmarks/programs.py NAME
"""

import ast
import copy
import difflib
import itertools
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

DEPTH = 35
IDLE_THREADS = 3
RECURSION_DEPTH = 300
_SOURCES = ("argparse", "ast", "calendar", "configparser", "difflib", "inspect", "pickle", "tarfile")


def park(count: int) -> None:
    for _ in range(count):
        threading.Thread(target=threading.Event().wait, daemon=True).start()


def descend(levels: int, leaf: Callable[[], object]) -> object:
    return descend(levels - 1, leaf) if levels else leaf()


def deep(leaf: Callable[[], object]) -> object:
    """Calls `leaf` so that the whole stack, with Ray's frames, is `DEPTH` deep."""
    return descend(DEPTH - 8, leaf)


def still_chain() -> Iterator[None]:
    """A chain of calls that never changes, which is the best case for any cache."""

    def leaf() -> None:
        for _ in range(1000):
            end = time.perf_counter() + 0.0001
            while time.perf_counter() < end:
                pass
            time.sleep(0.005)

    park(IDLE_THREADS)
    while True:
        yield
        deep(leaf)


def compiler_walk() -> Iterator[None]:
    """Copies, rewrites, prints and compares the functions of real modules, so most stacks are new."""

    class Renamer(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.Name:
            return ast.Name(node.id.upper(), node.ctx)

    trees = [ast.parse(Path(ast.__file__).with_name(f"{name}.py").read_text()) for name in _SOURCES]
    functions = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    random.Random(os.getpid()).shuffle(functions)
    for function in itertools.cycle(functions):
        yield
        renamed = Renamer().visit(copy.deepcopy(function))
        list(difflib.unified_diff(ast.unparse(function).splitlines(), ast.unparse(renamed).splitlines()))


def recursion() -> Iterator[None]:
    """Deep enough that the interpreter maps and unmaps memory for frames on every way down and up."""

    def down(levels: int) -> int:
        return levels and down(levels - 1)

    while True:
        yield
        for _ in range(1000):
            down(RECURSION_DEPTH)


def training() -> Iterator[None]:
    """Steps of a small transformer, with its loader and its optimizer."""
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    torch.set_num_threads(1)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 4)
    model = nn.Sequential(nn.Embedding(1000, 64), encoder, nn.Linear(64, 1000))
    optimizer = torch.optim.AdamW(model.parameters())
    loader = DataLoader(TensorDataset(torch.randint(1000, (4096, 33))), batch_size=8, shuffle=True)
    for (tokens,) in itertools.chain.from_iterable(itertools.repeat(loader)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens[:, :-1]).transpose(1, 2), tokens[:, 1:]).backward()
        optimizer.step()
        yield


def summarize_orders(frame):
    """What a batch of a table goes through: derived columns, a join, groups and a pivot."""
    import pandas as pd

    frame = frame.astype("int64")  # Arrow's columns have no remainder
    orders = frame.assign(shop=frame["id"] % 50, price=frame["id"] % 997 / 10)
    orders["day"] = pd.to_datetime(orders["id"] % 30, unit="D")
    orders["label"] = ("shop-" + orders["shop"].astype(str)).str.upper()
    totals = orders.groupby("label").agg(total=("price", "sum"), mean=("price", "mean")).reset_index()
    joined = orders.merge(totals, on="label").sort_values(["day", "price"])
    return joined.pivot_table("price", "label", joined["day"].dt.day_name()).fillna(0).describe()


def tables() -> Iterator[None]:
    import pandas as pd

    frame = pd.DataFrame({"id": range(2000)})
    while True:
        summarize_orders(frame)
        yield


PROGRAMS = {each.__name__: each for each in (training, tables, compiler_walk, recursion, still_chain)}


def run(name: str, started: Callable[[], object]) -> None:
    steps = PROGRAMS[name]()
    next(steps)
    started()
    for _ in steps:
        pass


if __name__ == "__main__":
    run(sys.argv[1], lambda: print(flush=True))

"""The stacks that the page gets, and how those of a large profile are pruned.

The page adds rows up itself, so it needs short stacks and not a small tree. No row is touched, so the
time of every vertex, subtask, node and stretch stays exact. A stack keeps its frames as far down as they
are a wide branch of some vertex. Below that it keeps its innermost frame, which keeps self times exact,
the innermost of the user's own, and those that findings name. One mark stands for each run of the others.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from coordinator.profile.columns import Array
from coordinator.profile.model import ProfileData, Recount
from rayflame_workers.protocol import AWAITING


class Stacks(NamedTuple):
    steps: Array  # the locations of one stack after another, root first
    lengths: Array

    @classmethod
    def of(cls, paths: Sequence[tuple[int, ...]]) -> Stacks:
        return cls(np.fromiter(chain.from_iterable(paths), np.int32), np.fromiter(map(len, paths), np.int64))

    @property
    def starts(self) -> Array:
        starts: Array = np.cumsum(self.lengths) - self.lengths
        return starts

    def with_lengths(self) -> Array:
        """Each stack after its length."""
        return np.insert(self.steps, self.starts, self.lengths)


class Pruner:
    """`named` are the names of frames to keep, and `mark` is the location that stands for what is cut."""

    def __init__(
        self, profile: ProfileData, view: Recount, min_share: float, named: Collection[str], mark: int
    ) -> None:
        table = view.stacks
        self._min_share, self._mark, self._frame_count = min_share, mark, len(table.frames)
        self._frame_at = np.array([at.frame for at in table.locations], np.int64)
        self._is_own = np.array([frame.kind == "user" for frame in table.frames])[self._frame_at]
        self._is_named = np.array([frame.name in named for frame in table.frames])[self._frame_at]
        self._shares = _shares(profile, view)

    def __call__(self, stacks: Stacks) -> Stacks:
        steps, count = stacks.steps, len(stacks.lengths)
        owners = np.repeat(np.arange(count), stacks.lengths)
        kept = np.arange(len(steps)) < (stacks.starts + self._wide_depths(stacks))[owners]
        kept[stacks.starts + stacks.lengths - 1] = True
        own, named = np.flatnonzero(self._is_own[steps]), np.flatnonzero(self._is_named[steps])
        kept[_last_of_each(own, owners[own])] = True
        kept[_last_of_each(named, owners[named] * self._frame_count + self._frame_at[steps[named]])] = True
        # A stack's last step is kept, so a run never reaches into the next stack.
        stays = kept | np.r_[True, kept[:-1]]
        return Stacks(np.where(kept, steps, self._mark)[stays], np.bincount(owners[stays], minlength=count))

    def _wide_depths(self, stacks: Stacks) -> Array:
        """For each stack, how many of its frames lie in a branch that has `min_share` of one of its trees."""
        (branch, stack, share), starts = self._shares, stacks.starts
        depths, depth = np.zeros(len(starts), np.int64), 0
        while len(stack):
            frame = self._frame_at[stacks.steps[starts[stack] + depth]]
            branch = np.unique(branch * self._frame_count + frame, return_inverse=True)[1]
            wide = np.bincount(branch, share)[branch] >= self._min_share
            depth += 1
            depths[stack[wide]] = depth
            deeper = wide & (stacks.lengths[stack] > depth)
            branch, stack, share = branch[deeper], stack[deeper], share[deeper]
        return depths


def _shares(profile: ProfileData, view: Recount) -> tuple[Array, Array, Array]:
    """A tree, a stack in it, and its share of it. A vertex has one tree of threads and one of coroutines."""
    columns, count = view.columns, len(view.stacks.stacks)
    trees = 2 * np.repeat(profile.owners.vertex, columns.sizes) + (columns.rows.state & AWAITING > 0)
    pairs, pair_of_row = np.unique(trees * count + columns.rows.stack, return_inverse=True)
    tree, stack = np.divmod(pairs, count)
    micros = np.bincount(pair_of_row, columns.rows.micros)
    return tree, stack, micros / np.maximum(np.bincount(tree, micros), 1)[tree]


def _last_of_each(positions: Array, keys: Array) -> Array:
    last: Array = positions[::-1][np.unique(keys[::-1], return_index=True)[1]]
    return last

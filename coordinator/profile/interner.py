"""Enters the stacks of batches in one table, each once."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from coordinator.profile.columns import Array
from coordinator.profile.stacks import Location, StackTable
from rayflame_workers.protocol import Frame, SampleBatch, mark, unpack_traces

OTHER_STACKS = mark("other stacks")


@dataclass
class Interner:
    table: StackTable
    limit: int
    frames: dict[Frame, int] = field(default_factory=dict)
    locations: dict[tuple[Frame, int], int] = field(default_factory=dict)
    by_key: dict[int, int] = field(default_factory=dict)
    overflow: int | None = None  # the stack that stands for all those past the limit

    def indexes(self, batch: SampleBatch) -> Array:
        """The profile's index for each stack of the batch."""
        keys = array("Q", batch.stack_keys)
        with suppress(KeyError):
            return np.fromiter(map(self.by_key.__getitem__, keys), np.int64, len(keys))
        if self.overflow is None:
            locations, stacks = unpack_traces(batch.stacks)
            own = [self._location(location) for location in locations]
            for key, stack in zip(keys, stacks, strict=True):
                if key not in self.by_key:
                    self.by_key[key] = self._add(map(own.__getitem__, stack))
            if len(self.by_key) >= self.limit:
                self.overflow = self._add([self._location((OTHER_STACKS, 0))])
        return np.array([self.by_key.get(key, self.overflow) for key in keys], np.int64)

    def _add(self, stack: Iterable[int]) -> int:
        self.table.stacks.append(tuple(stack))
        return len(self.table.stacks) - 1

    def _location(self, location: tuple[Frame, int]) -> int:
        if location not in self.locations:
            frame, line = location
            if frame not in self.frames:
                self.frames[frame] = len(self.table.frames)
                self.table.frames.append(frame)
            self.locations[location] = len(self.table.locations)
            self.table.locations.append(Location(self.frames[frame], line))
        return self.locations[location]

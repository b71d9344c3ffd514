"""The critical path: the window's time by what the job was waiting for, and the view that shows it."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from coordinator.profile.columns import Array, Columns, Rows, narrow
from coordinator.profile.model import ProfileData, Recount
from coordinator.profile.stacks import Location, StackTable
from coordinator.profile.waits.cycles import find_cycles
from coordinator.profile.waits.flow import Flow, Link
from coordinator.profile.waits.presence import Presence
from rayflame_workers.protocol import AWAITING

_FORK = ("multiprocessing/process.py", "run")  # above it, a forked child has its parent's frames


def critical_path(profile: ProfileData) -> CriticalPath:
    return profile.derived(CriticalPath)


class CriticalPath:
    def __init__(self, profile: ProfileData) -> None:
        self.profile = profile
        self.cycles = profile.derived(find_cycles)
        self.presence = Presence(profile)
        self.flow = Flow(self.presence, {step.stand.track.number for cycle in self.cycles for step in cycle})

    @cached_property
    def view(self) -> ProfileData:
        return self.profile.recounted(self.recount)

    @cached_property
    def recount(self) -> Recount:
        """Its stacks are the chains, each on its last track. Its samples are milliseconds."""
        ends = self.flow.ends.at(np.argsort(self.flow.ends.link, kind="stable"))
        links, stacks = np.unique(ends.link, return_inverse=True)
        wholes = (_whole(ends.micros / 1000), _whole(ends.micros))
        rows = Rows(stacks, ends.state & ~AWAITING, ends.step * self.presence.slots, ends.wait, *wholes)
        kept = np.flatnonzero(rows.micros + rows.samples)
        kept = kept[np.argsort(ends.track[kept], kind="stable")]
        own = self.profile.columns
        sizes = np.bincount(ends.track[kept], minlength=len(own.sizes))
        columns = Columns(Rows._make(map(narrow, rows.at(kept))), sizes, own.times, own.waits)
        return Recount(columns, self._table([self.flow.chain(link) for link in links.tolist()]))

    def _table(self, chains: list[list[Link]]) -> StackTable:
        table = replace(self.profile.stacks.copy(), stacks=[], is_folded=True)
        marks = {}
        for frame in {link.mark for link in self.flow.links if link.mark}:
            marks[frame] = len(table.locations)
            table.locations.append(Location(len(table.frames), 0))
            table.frames.append(frame)
        for chain in chains:
            last = max((at for at, link in enumerate(chain) if link.stack >= 0), default=0)
            path: list[int] = []
            for at, link in enumerate(chain[1:], 1):
                path += [marks[link.mark]] if link.mark else self._path(link.stack, goes_on=at < last)
            table.stacks.append(tuple(path))
        return table

    def _path(self, stack: int, goes_on: bool) -> tuple[int, ...]:
        """A stack that waits for another is cut below the call that leaves the user's code."""
        table = self.profile.stacks
        path, frames = table.path(stack), [table.frames[at.frame] for at in table.shown(stack)]
        names = [(frame.file, frame.function.rpartition(".")[2]) for frame in frames[:-1]]
        first = names.index(_FORK) + 1 if _FORK in names else 0
        place = self.profile.places[stack]
        if not (goes_on and place.is_own):
            return path[first:]
        own = max(depth for depth, at in enumerate(table.shown(stack)) if at == place.path[-1])
        return path[first : own + 2] or path[first:]


def _whole(amounts: Array) -> Array:
    """Whole numbers whose running sum stays within one of the true one."""
    return np.diff(np.round(np.cumsum(amounts)), prepend=0).astype(np.int64)

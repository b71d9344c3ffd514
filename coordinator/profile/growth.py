"""Growth that stayed, by the stack that touched it: the rows of the `memory` view.

The plain answer charges each kept step to the stack at the tick that saw it. That goes wrong in two ways:

- A step shorter than the interval is over by then, and the next line is charged. So unless rises were seen
  from start to end inside one function, the agent's close looks decide, where there are any.
- Falls take off the latest rises. So a function that borrows a large buffer is charged for what another one
  keeps meanwhile. It gives itself away by touching far more than stays, and the other by touching as much.

Either way, only the stacks change. The bytes and their times are always those of the kept steps.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from coordinator.profile.columns import Array, Columns, Rows, narrow
from coordinator.profile.gauges import GAUGE, HEIGHT, HIGH, KIND, LAST, LEVEL, LOW, SLOT, STACK
from coordinator.profile.model import ProfileData, Recount, Track
from rayflame_workers.gauges import CLOSE_KEPT, CLOSE_ROSE, NO_STACK, ROSE, WENT_ON
from rayflame_workers.protocol import ON_CPU, Frame

_BORROWS = 3.0  # times what stays
_ABOUT_AS_MUCH = (0.3, 1.2)  # times what stays. Ticks miss the edges of a step
_SEEN_INSIDE = 0.35  # of a function's kept bytes
_CONTRAST = 0.15  # between a function's share of the growth and its share of the time
_LEAST_CLOSE_KIB = 384
_LEAST_GOING_KIB = 64
_TAIL = 0.1  # of a process's time. What it holds only for this last part may be borrowed
MOST_WEIGHED = 1000  # processes in the view. Weighing the evidence takes about a millisecond for each

# How well the stacks are known.
NEAR = 0  # they ran just after the growth
LIKELY = 1  # they were seen to touch memory, but it may have been borrowed, or another's
SURE = 2

Shares = Counter[int]  # KiB by stack


class Blame(NamedTuple):
    """One process's growth."""

    tracks: Array  # these four have one entry for each piece of it
    slots: Array
    stacks: Array
    sizes: Array  # in bytes
    certainty: int


class Growth:
    def __init__(self, profile: ProfileData) -> None:
        self._profile = profile
        self._steps = steps = profile.gauges.settled()
        self._starts = np.searchsorted(steps[:, GAUGE], np.arange(len(profile.gauges.gauges) + 1))
        self._tracks: dict[tuple[str, int], list[Track]] = defaultdict(list)
        for track in profile.owners.tracks:
            if track.role != "idle":
                self._tracks[track.node_id, track.pid].append(track)

    @cached_property
    def view(self) -> ProfileData:
        return self._profile.recounted(self.recount)

    @cached_property
    def recount(self) -> Recount:
        """Its samples are bytes, and so are its microseconds."""
        kept = self._steps[(self._steps[:, KIND] <= CLOSE_KEPT) & (self._steps[:, HEIGHT] > 0)]
        grown = np.bincount(kept[:, GAUGE], kept[:, HEIGHT])
        largest = np.argsort(-grown, kind="stable")[: min(np.count_nonzero(grown), MOST_WEIGHED)]
        blames = filter(None, map(self.blame, largest.tolist()))
        rest = self._as_seen(kept[~np.isin(kept[:, GAUGE], largest)])
        pieces = np.hstack([rest, *(np.stack(each[:4]) for each in blames)])
        tracks, slots, stacks, sizes = pieces[:, np.argsort(pieces[0], kind="stable")]
        rows = Rows(stacks, np.full(len(sizes), ON_CPU), slots, np.zeros_like(sizes), sizes, sizes)
        own = self._profile.columns
        counts = np.bincount(tracks, minlength=len(own.sizes))
        columns = Columns(Rows._make(map(narrow, rows)), counts, own.times, own.waits)
        return Recount(columns, replace(self._profile.stacks, is_in_bytes=True))

    def tracks_of(self, gauge: int) -> list[Track]:
        gauges = self._profile.gauges
        return self._tracks.get((gauges.nodes[gauge], gauges.gauges[gauge].pid), [])

    def blame(self, gauge: int) -> Blame | None:
        """None if nothing stayed, or none of the process's work is in the profile."""
        steps = self._steps[self._starts[gauge] : self._starts[gauge + 1]].astype(np.int64)
        kept = self._without_tail(gauge, steps[steps[:, KIND] <= CLOSE_KEPT])
        kept = kept[kept[:, HEIGHT] > 0]
        seen = self._seen(gauge) if len(kept) else None
        if seen is None:
            return None
        tracks, rows = seen
        shares, certainty = self._shares(kept, steps, rows, self._given_back(gauge))
        if shares is None:
            slots, stacks, sizes = kept[:, SLOT], kept[:, STACK], kept[:, HEIGHT] * 1024
        else:
            own, places = np.unique(kept[:, SLOT], return_inverse=True)
            parts = (
                np.outer(np.bincount(places, kept[:, HEIGHT] * 1024), list(shares.values())) / shares.total()
            )
            sizes = np.diff(np.round(np.cumsum(parts)), prepend=0).astype(np.int64)
            slots, stacks = np.repeat(own, len(shares)), np.tile(list(shares), len(own))
        row, is_near = _nearest(rows, slots, stacks)
        stacks = np.where(stacks == NO_STACK, rows.stack[row], stacks)
        which = is_near & (sizes > 0)
        return Blame(tracks[row][which], slots[which], stacks[which], sizes[which], certainty)

    def _as_seen(self, kept: Array) -> Array:
        """The columns of a `Blame`, with each step at its own stack, on its process's longest track."""
        longest = np.full(len(self._profile.gauges.gauges), -1)
        for gauge in np.unique(kept[:, GAUGE]).tolist():
            if tracks := self.tracks_of(gauge):
                longest[gauge] = max(tracks, key=lambda each: each.samples).number
        kept = kept[(longest[kept[:, GAUGE]] >= 0) & (kept[:, STACK] != NO_STACK)].astype(np.int64)
        return np.stack([longest[kept[:, GAUGE]], kept[:, SLOT], kept[:, STACK], kept[:, HEIGHT] * 1024])

    def _seen(self, gauge: int) -> tuple[Array, Rows] | None:
        """The process's samples, with the track of each."""
        own = self.tracks_of(gauge) or self._tracks.get(
            (self._profile.gauges.nodes[gauge], 0), []
        )  # remainders
        chunks = list(self._profile.columns.chunks(np.array([track.number for track in own], np.int64)))
        if not sum(len(tracks) for tracks, _ in chunks):
            return None
        columns = zip(*(rows for _, rows in chunks), strict=True)
        return np.concatenate([tracks for tracks, _ in chunks]), Rows._make(map(np.concatenate, columns))

    def _given_back(self, gauge: int) -> int:
        """At least so many KiB."""
        points = self._profile.gauges.points_of(gauge).astype(np.int64)
        return int((points[:-1, HIGH] - np.minimum(points[:-1, LAST], points[1:, LOW])).sum())

    def _without_tail(self, gauge: int, kept: Array) -> Array:
        """No fall has yet tested the last steps. So they count for no more than the floor's earlier pace."""
        points = self._profile.gauges.points_of(gauge)
        if len(points) < 4 or not (np.diff(points[:, LOW]) < 0).any():
            return kept
        first, last = int(points[0, SLOT]), int(points[-1, SLOT])
        tail = last - max(round(_TAIL * (last - first)), 2)
        early = kept[:, SLOT] < tail
        allowed = 1.5 * kept[early, HEIGHT].sum() * (last + 1 - tail) / max(tail - first, 1)
        if not early.all():
            ceiling = kept[~early, LEVEL].min() + int(allowed)
            kept[:, HEIGHT] = np.clip(ceiling - kept[:, LEVEL], 0, kept[:, HEIGHT])
        return kept

    def _shares(self, kept: Array, steps: Array, rows: Rows, given_back: int) -> tuple[Shares | None, int]:
        """Each stack's part of the growth, or None if each step keeps its own; and the certainty."""
        plain, close = (_heights(each) for each in (kept, kept[kept[:, KIND] == CLOSE_KEPT]))
        rose, close_rose, went_on = (
            _heights(steps[steps[:, KIND] == k]) for k in (ROSE, CLOSE_ROSE, WENT_ON)
        )
        if not plain:
            return None, NEAR
        times, risen = self._by_function(_by_stack(rows.stack, rows.micros)), self._by_function(rose)
        buckets = len(np.unique(rows.slot))
        micros = min(times.total(), buckets * self._profile.bucket_seconds * 1e6)  # one thread's, at most

        def stands_out(function: Frame, size: int) -> bool:
            return size / plain.total() - times[function] / (micros or 1) >= _CONTRAST

        [(top, size)] = self._by_function(plain).most_common(1)
        keepers = [each for each in self._keepers(plain, rose) if stands_out(each, risen[each])]
        # Ticks miss much of a quick rise. But what was given back is someone's, most likely the top riser's.
        is_top_riser = given_back > plain.total() and 0 < risen[top] == max(risen.values())
        borrows = is_top_riser or risen[top] > _ABOUT_AS_MUCH[1] * plain.total()
        is_inside = risen[top] >= _SEEN_INSIDE * size and stands_out(top, size)
        rivals = [each for each in keepers if each != top]
        if rivals and (borrows or not is_inside):
            return self._only(rose, rivals), SURE if len(rivals) == 1 else LIKELY
        if is_inside and not borrows:
            return None, LIKELY if rivals else SURE
        if close.total() < _LEAST_CLOSE_KIB:
            return None, LIKELY if is_inside else NEAR
        # Even a close look sees some steps only when they are over, and the next line runs.
        going = [each for each, size in self._by_function(went_on).items() if size >= _LEAST_GOING_KIB]
        close, close_rose = self._only(close, going) or close, self._only(close_rose, going) or close_rose
        [(top, _)] = self._by_function(close).most_common(1)
        if (
            self._by_function(close_rose)[top] < _BORROWS * close.total()
            and risen[top] < _BORROWS * plain.total()
        ):
            return close, SURE if top in going else LIKELY
        others = [
            each for each in self._by_function(close_rose) if each != top and risen[each] < plain.total()
        ]
        return self._only(close_rose, others) or close, LIKELY

    def _keepers(self, kept: Shares, rose: Shares) -> Iterator[Frame]:
        least, most = (part * kept.total() for part in _ABOUT_AS_MUCH)
        return (function for function, size in self._by_function(rose).items() if least <= size <= most)

    def _only(self, shares: Shares, functions: list[Frame]) -> Shares:
        places = self._profile.places
        return Counter({stack: size for stack, size in shares.items() if places[stack].frame in functions})

    def _by_function(self, shares: Shares) -> Counter[Frame]:
        functions: Counter[Frame] = Counter()
        for stack, size in shares.items():
            functions[self._profile.places[stack].frame] += size
        return functions


def _heights(steps: Array) -> Shares:
    return _by_stack(steps[:, STACK], steps[:, HEIGHT])


def _by_stack(stacks: Array, amounts: Array) -> Shares:
    known = (stacks != NO_STACK) & (amounts > 0)
    own, places = np.unique(stacks[known], return_inverse=True)
    return Counter(dict(zip(own.tolist(), map(int, np.bincount(places, amounts[known])), strict=True)))


def _nearest(rows: Rows, slots: Array, stacks: Array) -> tuple[Array, Array]:
    """For each piece, the sample that says whose it is, and whether there is one.

    That is one of the same stack and time, or else the largest of about that time. There is none while
    the worker ran work that the profile leaves out.
    """
    order = np.lexsort((-rows.micros.astype(np.int64), rows.state & ON_CPU == 0, rows.slot))
    times = rows.slot[order].astype(np.int64)
    before = times[np.maximum(np.searchsorted(times, slots, "right") - 1, 0)]
    keys = (rows.stack.astype(np.int64) << 32) + rows.slot
    by_key, wanted = np.argsort(keys), (stacks << 32) + slots
    same = by_key[np.minimum(np.searchsorted(keys[by_key], wanted), len(keys) - 1)]
    row = np.where(keys[same] == wanted, same, order[np.searchsorted(times, before)])
    return row, (before == slots) | np.isin(stacks, rows.stack)

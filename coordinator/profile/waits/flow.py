"""Follows the window's time from each job's root through its waits, a level at a time.

Time is never made or lost: what enters a level ends there or goes on to the next.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from coordinator.profile.columns import Array, narrow, spans
from coordinator.profile.waits.presence import Lens, Presence
from coordinator.profile.waits.routes import INFERRED, OVERHEAD, Routes
from rayflame_workers.protocol import Frame, mark

DEADLOCK = mark("deadlock")
COLLECTOR = mark("garbage collector")
CUT = mark("further waits cut")

_MOST_LEVELS = 100
_MOST_PIECES = 200_000  # that are followed on, at all levels together
_PARTS = 20_000  # of the window. Time that would be spread more thinly goes to an even draw of its takers
_LEAST_CHAIN = 1e-4  # of the window
_COVERED = 0.8  # of a wait. Above this, what its tasks do not account for is sampling noise
_LEAST_GAP_SAMPLES = 3  # a shorter gap is no reason to infer other work
_EARLY_WEIGHT = 1e-6
_HELPERS = ("", "child", "thread")


class Link(NamedTuple):
    """One step of a chain of waits: a stack of a vertex, or a mark."""

    parent: int  # -1 at a job's root, which is neither
    vertex: int
    stack: int = -1
    helper: str = ""  # child or thread, if the stack is of one
    mark: Frame | None = None


class Time(NamedTuple):
    """Pieces of time, each with the chain that led to it and the row that it was last at."""

    link: Array
    step: Array
    micros: Array
    track: Array
    state: Array
    wait: Array

    def at(self, which: Array) -> Time:
        return Time._make(column[which] for column in self)


def _joined(parts: list[Time]) -> Time:
    empty = Time._make(np.zeros(0, np.int64) for _ in Time._fields)
    return Time._make(map(np.concatenate, zip(empty, *parts, strict=True)))


def _thinned(micros: Array, least: float) -> tuple[Array, Array]:
    """Where many pieces are smaller than `least`, a draw of them stands for all. Gives indexes and times."""
    small = np.flatnonzero(micros < least)
    if len(small) < _PARTS / 10:
        return np.arange(len(micros)), micros
    small = np.random.default_rng(0).permutation(small)  # rows repeat in patterns
    sums = np.cumsum(micros[small])
    count = math.ceil(sums[-1] / least)
    drawn, large = (
        small[np.searchsorted(sums, (np.arange(count) + 0.5) * sums[-1] / count)],
        np.flatnonzero(micros >= least),
    )
    return np.r_[large, drawn], np.r_[micros[large], np.full(count, sums[-1] / count)]


class Flow:
    def __init__(self, presence: Presence, deadlocked: Collection[int]) -> None:
        """`deadlocked` are the tracks on a cycle."""
        self.links: list[Link] = []
        self._presence = presence
        self._routes = Routes(presence)
        self._numbers: dict[Link, int] = {}
        self._deadlocked = np.array(list(deadlocked), np.int64)
        self._window = float(presence.micros.sum())
        self._helpers = np.argmax([presence.owners.has_role(role) for role in _HELPERS], axis=0)
        self._ended: list[Time] = []
        roots = self._routes.roots()
        self._jobs = len(roots) or 1
        time, routes = self._begin(roots)
        followed = 0
        for _ in range(_MOST_LEVELS):
            followed += len(routes)
            if len(routes) and followed < _MOST_PIECES:
                time, routes = self._go_on(self._at_rows(*self._at_tracks(time, routes)))
        self._end(time, CUT)
        self.ends = _joined(self._ended)

    def chain(self, link: int) -> list[Link]:
        """From the job's root down to `link`."""
        chain = [self.links[link]]
        while chain[-1].parent >= 0:
            chain.append(self.links[chain[-1].parent])
        return chain[::-1]

    def _begin(self, roots: list[tuple[int, int]]) -> tuple[Time, Array]:
        presence = self._presence
        routes, tracks = np.repeat(np.array(roots, np.int64).reshape(-1, 2), presence.steps, axis=0).T
        links = [self._link(Link(-1, int(presence.owners.vertex[track]))) for _, track in roots]
        steps = np.tile(np.arange(presence.steps), len(roots))
        micros, nothing = presence.micros[steps] / self._jobs, np.zeros_like(steps)
        return Time(
            np.repeat(np.array(links, np.int64), presence.steps), steps, micros, tracks, nothing, nothing
        ), routes

    def _at_tracks(self, time: Time, routes: Array) -> tuple[Time, Array]:
        """Hands the time to its route's groups, each for as long as it ran. Also returns the lenses."""
        presence = self._presence
        used, routes = np.unique(routes, return_inverse=True)
        own = [self._routes.all[route] for route in used.tolist()]
        through_ray = np.array([route.through_ray for route in own])[routes]
        is_sure = np.array([group.mark != INFERRED for group in self._routes.groups] or [False])
        _, cells = np.unique(routes * presence.steps + time.step, return_inverse=True)
        waited = np.bincount(cells, time.micros)[cells] * self._jobs
        least_gap = np.maximum((1 - _COVERED) * waited, _LEAST_GAP_SAMPLES * presence.profile.interval * 1e6)
        there, before, offers = np.zeros(len(routes)), np.full(len(routes), -1), [np.zeros((5, 0))]
        for choice in range(max(len(route.groups) for route in own)):
            offered = np.array([(*route.groups[choice:], -1)[0] for route in own])[routes]
            # A task may fill little of a step, and what it had to wait for the rest.
            has_room = np.where(
                is_sure[offered], there < _COVERED * presence.micros[time.step], waited - there >= least_gap
            )
            pieces = np.flatnonzero(((there == 0) | (through_ray & has_room)) & (offered >= 0))
            totals = _Members(presence, self._routes, offered[pieces], time.step[pieces]).totals
            # Each group includes those before it.
            ran = np.maximum(totals - there[pieces], 0)
            taken = np.clip(waited[pieces] - there[pieces], 0, ran)
            there[pieces] += ran
            offers.append(np.stack([pieces, offered[pieces], before[pieces], ran, taken])[:, ran > 0])
            before[pieces[ran > 0]] = offered[pieces[ran > 0]]
        for route in np.unique(routes[there == 0]).tolist():
            self._end(time.at((there == 0) & (routes == route)), own[route].otherwise)
        *indexes, ran, taken = np.concatenate(offers, axis=1)
        pieces, groups, before = np.array(indexes, np.int64)
        time = time.at(pieces)
        time = time._replace(micros=time.micros * taken / np.bincount(pieces, taken)[pieces])
        time = self._without_overhead(time, groups, ran, through_ray[pieces])
        return self._share_out(time.at(taken > 0), groups[taken > 0], before[taken > 0])

    def _without_overhead(self, time: Time, groups: Array, ran: Array, through_ray: Array) -> Time:
        """Where a line waits far longer than its tasks run, the rest is Ray's."""
        _, firsts = np.unique(np.stack([time.link, groups, time.step]), axis=1, return_index=True)
        ran = np.bincount(time.link[firsts], ran[firsts], len(self.links))
        covered = ran[time.link] / np.bincount(time.link, time.micros, len(self.links))[time.link]
        kept = np.where(through_ray & (covered < _COVERED), covered, 1.0)
        self._end(time._replace(micros=time.micros * (1 - kept)).at(kept < 1), OVERHEAD)
        return time._replace(micros=time.micros * kept)

    def _share_out(self, time: Time, groups: Array, before: Array) -> tuple[Time, Array]:
        """The members of the group `before` have had their part."""
        all_groups = self._routes.groups
        keys, which = np.unique(np.stack([time.link, groups, before, time.step]), axis=1, return_inverse=True)
        (links, groups, before, steps), micros = keys, np.bincount(which.ravel(), time.micros, keys.shape[1])
        links = np.array(
            [
                self._marked(link, all_groups[group].mark)
                for link, group in zip(links.tolist(), groups.tolist(), strict=True)
            ],
            np.int64,
        )
        members = _Members(self._presence, self._routes, groups, steps)
        sources, takers, parts = members.draw(np.ceil(micros / self._window * _PARTS).astype(np.int64))
        is_new = ~self._are_members(members.tracks[takers], before[sources])
        is_new |= np.bincount(sources, is_new)[sources] == 0  # a small draw may have no other
        sources, takers, parts = sources[is_new], takers[is_new], parts[is_new]
        parts = parts / np.bincount(sources, parts)[sources]
        tracks, nothing = members.tracks[takers].astype(np.int64), np.zeros_like(sources)
        shared = Time(links[sources], steps[sources], micros[sources] * parts, tracks, nothing, nothing)
        return shared, members.lenses[takers]

    def _are_members(self, tracks: Array, groups: Array) -> Array:
        size = len(self._presence.owners.tracks)
        used = np.unique(groups[groups >= 0]).tolist()
        members = [group * size + track for group in used for track in self._routes.groups[group].tracks]
        return np.isin(groups * size + tracks, members)

    def _at_rows(self, time: Time, lenses: Array) -> Iterator[tuple[Time, Array]]:
        """Spreads each track's time over its rows in that step. Also gives their routes."""
        presence = self._presence
        for lens in map(Lens, np.unique(lenses).tolist()):
            own = time.at(lenses == lens)
            own = own.at(np.argsort(own.track * presence.steps + own.step))
            size = len(presence.owners.tracks) * presence.steps
            edges = np.r_[0, np.cumsum(np.bincount(own.track * presence.steps + own.step, minlength=size))]
            for tracks, rows in presence.profile.columns.chunks(np.unique(own.track)):
                steps = presence.step_of(rows)
                cells = tracks * presence.steps + steps
                firsts, counts = edges[cells], edges[cells + 1] - edges[cells]
                counts *= presence.in_lens(tracks, rows, lens) & (rows.micros > 0)
                taken, sources = np.repeat(np.arange(rows.size), counts), spans(firsts, counts)
                micros = (
                    own.micros[sources]
                    * rows.micros[taken]
                    / presence.time(lens, tracks[taken], steps[taken])
                )
                drawn, micros = _thinned(micros, self._window / _PARTS)
                taken, sources = taken[drawn], sources[drawn]
                tracks, steps, rows = tracks[taken], steps[taken], rows.at(taken)
                links = self._stack_links(own.link[sources], tracks, rows.stack)
                yield (
                    Time(links, steps, micros, tracks, rows.state, rows.wait),
                    self._routes.of(tracks, steps, rows),
                )

    def _go_on(self, pieces: Iterator[tuple[Time, Array]]) -> tuple[Time, Array]:
        """Ends what ends at its row, and returns the rest."""
        listed = list(pieces)
        time = _joined([each for each, _ in listed])
        routes = np.concatenate([np.zeros(0, np.int64), *(each for _, each in listed)])
        collects = np.array([wait.kind == "gc" for wait in self._presence.profile.columns.waits])[time.wait]
        self._end(time.at(collects), COLLECTOR)
        self._end(time.at((routes < 0) & ~collects), None)
        going = (routes >= 0) & ~collects
        repeats = [link for link in np.unique(time.link[going]).tolist() if self._has_come_round(link)]
        closes = going & np.isin(time.link, repeats) & np.isin(time.track, self._deadlocked)
        self._end(time.at(closes), DEADLOCK)
        is_thin = (
            np.bincount(time.link, time.micros, len(self.links))[time.link] < _LEAST_CHAIN * self._window
        )
        self._end(time.at(going & ~closes & is_thin), CUT)
        going &= ~closes & ~is_thin
        return time.at(going), routes[going]

    def _has_come_round(self, link: int) -> bool:
        *above, last = self.chain(link)
        return any(each[1:] == last[1:] for each in above)

    def _end(self, time: Time, last: Frame | None) -> None:
        links, which = np.unique(time.link, return_inverse=True)
        marked = np.array([self._marked(link, last) for link in links.tolist()], np.int64)
        self._ended.append(time._replace(link=marked[which]))

    def _stack_links(self, parents: Array, tracks: Array, stacks: Array) -> Array:
        profile = self._presence.profile
        sizes = len(self.links), len(profile.vertices), len(profile.stacks.stacks), len(_HELPERS)
        packed = np.ravel_multi_index(
            (parents, profile.owners.vertex[tracks], stacks, self._helpers[tracks]), sizes
        )
        keys, which = np.unique(packed, return_inverse=True)
        fields = zip(*(each.tolist() for each in np.unravel_index(keys, sizes)), strict=True)
        links = [
            self._link(Link(parent, vertex, stack, _HELPERS[role])) for parent, vertex, stack, role in fields
        ]
        return np.array(links, np.int64)[which]

    def _marked(self, link: int, last: Frame | None) -> int:
        return self._link(Link(link, self.links[link].vertex, mark=last)) if last else link

    def _link(self, link: Link) -> int:
        if link not in self._numbers:
            self._numbers[link] = len(self.links)
            self.links.append(link)
        return self._numbers[link]


class _Members:
    """The tracks of some groups in some steps, each with its weight. Equal pairs are listed once."""

    def __init__(self, presence: Presence, routes: Routes, groups: Array, steps: Array) -> None:
        pairs, self.which = np.unique(groups * presence.steps + steps, return_inverse=True)
        used, groups = np.unique(pairs // presence.steps, return_inverse=True)
        own = [routes.groups[group] for group in used.tolist()]
        sizes = np.array([len(group.tracks) for group in own], np.int64)
        listed = np.fromiter(itertools.chain.from_iterable(group.tracks for group in own), np.int32)
        tracks = listed[spans((np.cumsum(sizes) - sizes)[groups], sizes[groups])]
        owners, lenses, steps = (
            np.repeat(narrow(each), sizes[groups])
            for each in (
                np.arange(len(pairs)),
                np.take([g.lens for g in own], groups),
                pairs % presence.steps,
            )
        )
        micros = presence.time(lenses, tracks, steps)
        there = micros > 0
        self.tracks, self.lenses, self._owners = tracks[there], lenses[there], owners[there]
        self._micros, self._steps = micros[there], steps[there]
        self._presence, self._size = presence, len(pairs)

    @property
    def totals(self) -> Array:
        """Microseconds, for each of the pairs as given."""
        return np.bincount(self._owners, self._micros, self._size)[self.which]

    def draw(self, most: Array) -> tuple[Array, Array, Array]:
        """For each of the pairs as given, at most `most` takers: the pair, the member, and its part."""
        parts = self._micros * np.where(self._presence.is_early(self.tracks, self._steps), _EARLY_WEIGHT, 1.0)
        parts /= np.bincount(self._owners, parts, self._size)[self._owners]
        counts = np.bincount(self._owners, minlength=self._size)
        firsts, counts = (np.cumsum(counts) - counts)[self.which], counts[self.which]
        sizes = np.clip(most, 1, counts)
        sources = np.repeat(np.arange(len(sizes)), sizes)
        takers, is_drawn = spans(firsts, sizes), (sizes < counts)[sources]
        # Each pair's parts sum to 1, so pair number n covers n to n + 1 of the running sum.
        points = self.which[sources] + (takers - firsts[sources] + sources * 0.618034 % 1) / sizes[sources]
        drawn = np.searchsorted(np.cumsum(parts), points, "right")
        takers = np.where(is_drawn, np.clip(drawn, firsts[sources], (firsts + counts - 1)[sources]), takers)
        return sources, takers, np.where(is_drawn, 1 / sizes[sources], parts[takers])

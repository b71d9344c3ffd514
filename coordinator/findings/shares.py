"""The share of its time that each subtask of a team spends in each region of the code."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from coordinator.findings.activity import Activity
from coordinator.findings.peers import Team
from coordinator.profile.columns import Array, narrow, spans
from coordinator.profile.places import Place
from coordinator.profile.stacks import Location

# A function with its callees, or one line of it. The line tells apart what is written in one function.
Region = int | Location


def regions(place: Place) -> frozenset[Region]:
    return place.frames.union(place.path)


class Shares:
    """The product of (subtask by place) and (place by region), a column at a time: the whole can be huge."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._places = team.survey.places.all
        self._sums = self._sum_of_shares(team.members.numbers)
        self._inside: dict[Region, list[int]] = defaultdict(list)  # the numbers of the places
        for number in np.flatnonzero(self._sums).tolist():
            for region in regions(self._places[number]):
                self._inside[region].append(number)

    def mean(self, without: Sequence[Activity] = ()) -> dict[Region, float]:
        return self._by_region((self._sums - self._by_place(without)) / (len(self._team) - len(without)))

    def of(self, activity: Activity) -> dict[Region, float]:
        return self._by_region(self._by_place([activity]))

    def main_place(
        self, region: Region, of: Activity | None = None, without: Sequence[Activity] = ()
    ) -> Place:
        """The place in the region where one member spends most, or else the team."""
        sums = self._by_place([of]) if of else self._sums - self._by_place(without)
        return self._places[max(self._inside[region], key=sums.__getitem__)]

    def within(self, region: Region) -> Array:
        """Each member's share."""
        starts, sizes, members, samples = self._by_place_and_member
        places = self._inside[region]
        rows = spans(starts[places], sizes[places])
        shares: Array = np.bincount(members[rows], samples[rows], len(self._team)) / self._team.samples
        return shares

    @cached_property
    def _by_place_and_member(self) -> tuple[Array, Array, Array, Array]:
        """The team's rows by place: each place's first row and size, and each row's member and samples."""
        pieces = [tuple(map(narrow, each)) for each in self._team.survey.counted(self._team.members.numbers)]
        members, places, samples = map(np.concatenate, zip(*pieces, strict=True))
        order, sizes = np.argsort(places, kind="stable"), np.bincount(places, minlength=len(self._places))
        return np.cumsum(sizes) - sizes, sizes, members[order], samples[order]

    def _by_place(self, activities: Sequence[Activity]) -> Array:
        return self._sum_of_shares(np.array([each.number for each in activities], np.int64))

    def _sum_of_shares(self, subtasks: Array) -> Array:
        whole, sums = self._team.survey.figures.samples[subtasks], np.zeros(len(self._places))
        for members, places, samples in self._team.survey.counted(subtasks):
            sums += np.bincount(places, samples / whole[members], len(sums))
        return sums

    def _by_region(self, sums: Array) -> dict[Region, float]:
        return {region: float(sums[places].sum()) for region, places in self._inside.items()}

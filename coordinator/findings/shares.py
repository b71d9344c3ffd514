"""The share of its time that each subtask of a team spends in each region of the code."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from coordinator.findings.peers import Team
from coordinator.findings.survey import Activity
from coordinator.profile.columns import Array
from coordinator.profile.places import Place
from coordinator.profile.stacks import Location

_MOST_CELLS = 2**23  # of one table in memory; larger ones are worked through in blocks

# A function with its callees, or one line of it. The line tells apart what is written in one function.
Region = int | Location


def regions(place: Place) -> frozenset[Region]:
    return place.frames.union(place.path)


class Shares:
    """The product of (subtask by place) and (place by region). Neither is ever whole in memory."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._places = team.survey.places.all
        self._sums = self._by_place(team.members)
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

    def columns(self, wanted: Sequence[Region]) -> Iterator[tuple[Region, Array]]:
        """Each member's share in each region."""
        width = max(_MOST_CELLS // max(len(self._team), len(self._places)), 1)
        for first in range(0, len(wanted), width):
            block = wanted[first : first + width]
            inside = np.zeros((len(self._places), len(block)), np.float32)
            for at, region in enumerate(block):
                inside[self._inside[region], at] = 1
            yield from zip(
                block, (each / self._team.samples for each in self._product(inside).T), strict=True
            )

    def _product(self, inside: Array) -> Array:
        product, matters = np.zeros((len(self._team), inside.shape[1])), inside.any(axis=1)
        column_of, inside = np.cumsum(matters) - 1, inside[matters]
        height = max(_MOST_CELLS // 4 // len(inside), 1)
        for members, places, samples in self._team.survey.counted(self._team.members):
            kept = np.take(matters, places)
            members, columns, samples = members[kept], column_of[places[kept]], samples[kept]
            # A member's rows are mostly in a run, so runs stand in for members, and need no sorting.
            begins = np.diff(members, prepend=-1) != 0
            runs, firsts = np.cumsum(begins) - 1, np.r_[np.flatnonzero(begins), len(members)]
            for top in range(0, len(firsts) - 1, height):
                edges = firsts[top : top + height + 1]
                own = slice(edges[0], edges[-1])
                cells = (runs[own] - top) * len(inside) + columns[own]
                table = np.bincount(cells, samples[own], (len(edges) - 1) * len(inside)).astype(np.float32)
                np.add.at(product, members[edges[:-1]], table.reshape(-1, len(inside)) @ inside)
        return product

    def _by_place(self, activities: Sequence[Activity]) -> Array:
        """The sum of their shares."""
        whole, sums = np.array([each.samples for each in activities]), np.zeros(len(self._places))
        for members, places, samples in self._team.survey.counted(activities):
            sums += np.bincount(places, samples / whole[members], len(sums))
        return sums

    def _by_region(self, sums: Array) -> dict[Region, float]:
        return {region: float(sums[places].sum()) for region, places in self._inside.items()}

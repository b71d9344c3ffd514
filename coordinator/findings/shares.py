"""The share of its time that each subtask of a team spends in each region of the code."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from coordinator.findings.survey import Activity
from coordinator.profile.places import Place
from coordinator.profile.stacks import Location

# A function with its callees, or one line of it. The line tells apart what is written in one function.
Region = int | Location


def regions(place: Place) -> frozenset[Region]:
    return place.frames.union(place.path)


class Shares:
    """Works out rows and columns on demand, since the whole table can be larger than the profile."""

    def __init__(self, team: Sequence[Activity]) -> None:
        self._team = team
        self._regions = cache(regions)

    def mean(self, activities: Sequence[Activity]) -> dict[Region, float]:
        places: dict[Place, float] = defaultdict(float)
        for activity in activities:
            for place, count in activity.places.items():
                places[place] += count / activity.samples
        return self._by_region(places.items(), len(activities))

    def of(self, activity: Activity) -> dict[Region, float]:
        return self._by_region(activity.places.items(), activity.samples)

    def within(self, region: Region) -> dict[Activity, float]:
        return {
            activity: sum(count for place, count in activity.places.items() if region in self._regions(place))
            / activity.samples
            for activity in self._team
        }

    def leaders(self) -> dict[Region, tuple[float, Activity]]:
        """The largest share in each region, and whose it is."""
        best: dict[Region, tuple[float, Activity]] = {}
        for activity in self._team:
            for region, share in self.of(activity).items():
                if region not in best or share > best[region][0]:
                    best[region] = share, activity
        return best

    def _by_region(self, places: Iterable[tuple[Place, float]], whole: int) -> dict[Region, float]:
        sums: dict[Region, float] = defaultdict(float)
        for place, amount in places:
            share = amount / whole
            for region in self._regions(place):
                sums[region] += share
        return sums

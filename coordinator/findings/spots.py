"""Where each job's critical time ends, added up by function. Findings are ranked by it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from coordinator.profile.columns import Array
from coordinator.profile.model import ProfileData, Subtask, Vertex
from coordinator.profile.places import Place
from coordinator.profile.waits.critical import critical_path
from coordinator.profile.waits.flow import Link, Time
from rayflame_workers.protocol import ON_CPU, WANTS_GIL, Frame, Wait


@dataclass(eq=False)
class Spot:
    """Some ends of one job's chains, all in one vertex."""

    profile: ProfileData
    job_micros: float  # all of the job's critical time
    chains: dict[int, list[Link]] = field(default_factory=dict)  # by their last link
    micros: Counter[int] = field(default_factory=Counter)  # likewise

    @property
    def share(self) -> float:
        """Of the job's elapsed time."""
        return self.micros.total() / self.job_micros

    @property
    def seconds(self) -> float:
        return self.share * self.profile.seconds

    @property
    def chain(self) -> list[Link]:
        """The widest of those that end at `place`."""
        return next(
            self.chains[link] for link, _ in self.micros.most_common() if self._place(link) is self.place
        )

    @property
    def key(self) -> str:
        """A helper that an earlier call has left behind counts for the call that waits for it."""
        keys, last = list(self.profile.vertices), self.chain[-1]
        is_left_behind = last.helper and self.profile.vertices[keys[last.vertex]].kind == "background"
        return keys[(waiter_of(self.chain) if is_left_behind else last).vertex]

    @property
    def vertex(self) -> Vertex:
        return self.profile.vertices[self.key]

    @cached_property
    def places(self) -> Counter[Place]:
        places: Counter[Place] = Counter()
        for link, micros in self.micros.items():
            places[self._place(link)] += micros
        return places

    @cached_property
    def place(self) -> Place:
        """The top line of the top function."""
        functions: Counter[Frame] = Counter()
        for place, micros in self.places.items():
            functions[place.frame] += micros
        return max(self.places, key=lambda place: (functions[place.frame], self.places[place]))

    @cached_property
    def time(self) -> Time:
        ends = critical_path(self.profile).flow.ends
        return ends.at(np.isin(ends.link, list(self.micros)))

    @property
    def subtask(self) -> Subtask | None:
        """The one that has most of the time, if any has."""
        owners = self.profile.owners
        at = self._most(owners.subtask[self.time.track], 0.6)
        if at is None:
            return None
        # By its key, since Ray's collector runs in the worker of a subtask of another vertex.
        return next((each for each in self.vertex.subtasks if each.key == owners.subtasks[at][2].key), None)

    @property
    def node_id(self) -> str:
        track = int(self.time.track[self.time.micros.argmax()])
        return self.profile.owners.tracks[track].node_id

    @property
    def wait(self) -> Wait | None:
        """What most of the time was in, if one thing is known."""
        kinds: dict[Wait, int] = {}
        numbers = [
            kinds.setdefault(Wait(each.kind, each.detail), len(kinds)) for each in self.profile.columns.waits
        ]
        at = self._most(np.array(numbers)[self.time.wait], 0.5)
        return list(kinds)[at] if at else None

    @property
    def is_running(self) -> bool:
        return self._most(self.time.state & (ON_CPU | WANTS_GIL) != 0, 0.5) == 1

    def at_waiters(self) -> Spot:
        """The same time, as that of the lines that wait for it."""
        chains = {link: chain[: chain.index(waiter_of(chain)) + 1] for link, chain in self.chains.items()}
        return Spot(self.profile, self.job_micros, chains, self.micros)

    def share_via(self, mark: Frame) -> float:
        """Of this spot's time."""
        marked = [link for link, chain in self.chains.items() if any(each.mark == mark for each in chain)]
        return sum(self.micros[link] for link in marked) / self.micros.total()

    def _most(self, keys: Array, least: float) -> int | None:
        sums = np.bincount(keys, self.time.micros)
        return int(sums.argmax()) if sums.max() >= least * sums.sum() else None

    def _place(self, link: int) -> Place:
        return self.profile.places[last_stack(self.chains[link]).stack]


def last_stack(chain: list[Link]) -> Link:
    return next(link for link in reversed(chain) if link.stack >= 0)


def waiter_of(chain: list[Link]) -> Link:
    """The last stack but one, or the only one."""
    return [link for link in chain if link.stack >= 0][-2:][0]


class Spots:
    def __init__(self, profile: ProfileData) -> None:
        flow = critical_path(profile).flow
        sums = np.bincount(flow.ends.link, flow.ends.micros).round().astype(np.int64)
        self._profile = profile
        self._ends = [(link, flow.chain(link), int(sums[link])) for link in np.flatnonzero(sums).tolist()]
        roots = {chain[0] for _, chain, _ in self._ends}
        self.job_micros = float(sums.sum()) / (len(roots) or 1)  # the jobs share the window evenly

    def grouped(self, key: Callable[[list[Link], Place], Hashable]) -> list[Spot]:
        """Largest first. `key` is given a chain and its last place, and returns None to leave it out."""
        spots: dict[Hashable, Spot] = {}
        for link, chain, micros in self._ends:
            if any(each.stack >= 0 for each in chain):
                own = key(chain, self._profile.places[last_stack(chain).stack])
                if own is not None:
                    spot = spots.setdefault(
                        (chain[0], chain[-1].vertex, own), Spot(self._profile, self.job_micros)
                    )
                    spot.chains[link], spot.micros[link] = chain, micros
        return sorted(spots.values(), key=lambda spot: -spot.share)

    def share(self, is_counted: Callable[[list[Link]], bool]) -> float:
        """Of its job's time, for chains that are all of one job."""
        return sum(micros / self.job_micros for _, chain, micros in self._ends if is_counted(chain))

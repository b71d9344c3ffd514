"""Whether work fits into the room that nodes have. Free of I/O.

"No" is certain. For a placement group of unlike bundles, "yes" only means that no simple count rules it out.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from coordinator.head.pending.demands import Ask
from rayflame_workers.ray_private.records import Needs, Shape
from rayflame_workers.ray_private.scheduling import Room

Amounts = Mapping[str, float]

SLACK = 5e-5  # Ray counts in ten-thousandths
_SELECTOR = re.compile(r"(!?)(?:in\((.*)\)|(.*))", re.I | re.S)


def summed(shapes: Iterable[Iterable[tuple[str, float]]]) -> dict[str, float]:
    total: dict[str, float] = {}
    for shape in shapes:
        for name, amount in shape:
            total[name] = total.get(name, 0.0) + amount
    return total


def whole_of(ask: Ask) -> dict[str, float]:
    return summed(each.shape for each in ask.bundles)


def has_labels(room: Room, needs: Needs) -> bool:
    for key, selector in needs.labels:
        match = _SELECTOR.fullmatch(selector.strip())
        assert match  # the pattern takes any text
        values = [match[3]] if match[2] is None else [each.strip() for each in match[2].split(",")]
        if (room.labels.get(key) in values) == bool(match[1]):
            return False
    return True


def suitable_nodes(ask: Ask, rooms: Mapping[str, Room]) -> list[str]:
    """Those that could take one of its bundles, if nothing else were on them."""
    kinds = set(ask.bundles)
    return [
        node_id
        for node_id, room in rooms.items()
        if any(_copies(each.shape, room.total) and has_labels(room, each) for each in kinds)
    ]


def fits(ask: Ask, rooms: Mapping[str, Room], space: Mapping[str, Amounts]) -> bool:
    """`space` is what may be used on each node that may be used."""
    whole = tuple(whole_of(ask).items())
    if ask.strategy == "STRICT_PACK" or len(ask.bundles) == 1:
        return any(
            _copies(whole, amounts) and all(has_labels(rooms[node_id], each) for each in set(ask.bundles))
            for node_id, amounts in space.items()
        )
    is_spread = ask.strategy == "STRICT_SPREAD"
    used: set[str] = set()
    for needs, count in Counter(ask.bundles).items():
        copies = {
            key: _copies(needs.shape, each) for key, each in space.items() if has_labels(rooms[key], needs)
        }
        hosts = {key for key, number in copies.items() if number}
        if (len(hosts) if is_spread else sum(copies.values())) < count:
            return False
        used |= hosts
    if is_spread and len(used) < len(ask.bundles):
        return False
    return all(sum(space[key].get(name, 0.0) for key in used) + SLACK >= amount for name, amount in whole)


def _copies(shape: Shape, amounts: Amounts) -> float:
    return min(((amounts.get(name, 0.0) + SLACK) // amount for name, amount in shape), default=float("inf"))

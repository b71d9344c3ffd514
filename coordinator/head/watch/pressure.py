"""Which nodes are about to run out of memory. Free of I/O."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable

from coordinator.profile.memory import Room, room_of
from coordinator.profile.model import Node

_SPANS = (9.0, 60.0)  # seconds, over which a rise is measured
# Each pair is enough: the least share of the limit that is in use, and the most seconds that are left.
_DANGERS = ((0.6, 30.0), (0.85, 600.0))


class Pressure:
    def __init__(self) -> None:
        self._rooms: dict[str, deque[tuple[float, Room]]] = defaultdict(deque)

    def add(self, nodes: Iterable[Node]) -> None:
        """Their usage ends at epoch seconds."""
        for node in nodes:
            self._rooms[node.node_id].extend((each.end, room_of(each)) for each in node.usage)

    def endangered(self, now: float) -> set[str]:
        for node_id, rooms in list(self._rooms.items()):
            while rooms and rooms[0][0] < now - _SPANS[-1]:
                rooms.popleft()
            if not rooms:
                del self._rooms[node_id]
        return {key for key, rooms in self._rooms.items() if any(_runs_out(rooms, span) for span in _SPANS)}


def _runs_out(rooms: deque[tuple[float, Room]], span: float) -> bool:
    """By the lowest use in each third of the span, so that memory which is only borrowed does not count."""
    end, room = rooms[-1]
    if not room.limit or room.used < _DANGERS[0][0] * room.limit:
        return False
    thirds: list[list[int]] = [[], [], []]
    for at, each in rooms:
        if end - at < span:
            thirds[int(3 * (end - at) / span)].append(each.used)
    if not all(thirds):
        return False
    last, middle, first = map(min, thirds)
    rate = min(last - middle, middle - first) / (span / 3)
    left = room.limit - room.used
    return rate > 0 and any(
        room.used >= share * room.limit and left <= most * rate for share, most in _DANGERS
    )

"""pprof's gzipped protocol buffer. The field numbers are those of its profile.proto."""

from __future__ import annotations

import gzip
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import count

from coordinator.profile.model import ProfileData, Track
from coordinator.profile.select import VIEWS, parse_view, viewed, weigh_states
from rayflame_workers.protocol import AWAITING, STATE_UNKNOWN

_STATES = {
    **{name: VIEWS[name] for name in ("on_cpu", "off_cpu", "awaiting")},
    "unknown": (AWAITING | STATE_UNKNOWN, STATE_UNKNOWN),
}

_MAPPING_ID = 1

Strings = defaultdict[str, int]  # gives each new text the next index


def render(profile: ProfileData, view: str = "full") -> bytes:
    profile = viewed(profile, view)
    strings: Strings = defaultdict(count(1).__next__, {"": 0})
    is_in_bytes = profile.stacks.is_in_bytes
    kinds = [("growth", "bytes")] if is_in_bytes else [("samples", "count"), ("wall", "nanoseconds")]
    types = [_number(1, strings[kind]) + _number(2, strings[unit]) for kind, unit in kinds]
    fields = [
        *(_nested(1, each) for each in types),  # sample_type
        *_samples(profile, {"": (0, 0)} if is_in_bytes else _states_in(parse_view(view)), strings),
        *_code(profile, strings),
        _number(9, round(profile.started * 1e9)),  # time_nanos
        _number(10, round(profile.seconds * 1e9)),  # duration_nanos
        _nested(11, types[-1]),  # period_type
        _number(12, 1 if is_in_bytes else round(profile.interval * 1e9)),  # period
    ]
    comments = [profile.title, *(problem.message for problem in profile.problems)]
    fields += [_number(13, strings[comment]) for comment in comments]
    fields += [_nested(6, text.encode(errors="backslashreplace")) for text in strings]  # string_table
    return gzip.compress(b"".join(fields), compresslevel=6, mtime=0)


def _states_in(view: str) -> dict[str, tuple[int, int]]:
    """The mask and the wanted bits of each state's part of the view."""
    view_mask, view_wanted = VIEWS[view]
    return {
        state: (mask | view_mask, wanted | view_wanted)
        for state, (mask, wanted) in _STATES.items()
        if not (wanted ^ view_wanted) & mask & view_mask
    }


def _samples(profile: ProfileData, states: dict[str, tuple[int, int]], strings: Strings) -> Iterator[bytes]:
    table = profile.stacks
    location_ids = {location: index + 1 for index, location in enumerate(table.locations)}

    @cache
    def leaf_first(stack: int) -> bytes:
        return _packed(1, [location_ids[at] for at in reversed(table.shown(stack))])

    for labels, tracks in _labelled_tracks(profile):
        for state, bits in states.items():
            tags = b"".join(
                _nested(3, _number(1, strings[key]), _number(2, strings[value]))
                for key, value in {**labels, "state": state}.items()
                if value
            )
            for stack, samples, micros in weigh_states(tracks, *bits).items():
                values = [samples] if table.is_in_bytes else [samples, micros * 1000]
                yield _nested(2, leaf_first(stack), _packed(2, values), tags)


def _labelled_tracks(profile: ProfileData) -> Iterator[tuple[dict[str, str], list[Track]]]:
    for name, vertex in profile.vertices.items():
        for subtask in vertex.subtasks:
            by_node = defaultdict(list)
            for track in subtask.tracks:
                by_node[track.node_id].append(track)
            labels = {"job": vertex.job_id, "vertex": name, "subtask": str(subtask.index)}
            for node_id, tracks in by_node.items():
                yield {**labels, "subtask_label": subtask.label, "node": node_id}, tracks


def _code(profile: ProfileData, strings: Strings) -> Iterator[bytes]:
    # A mapping that claims functions, files and lines keeps pprof from looking for a binary.
    claims = [_number(field, True) for field in (7, 8, 9)]
    yield _nested(3, _number(1, _MAPPING_ID), _number(5, strings["python"]), *claims)
    for index, (frame, line) in enumerate(profile.stacks.locations):
        place = _nested(4, _number(1, frame + 1), _number(2, line))
        yield _nested(4, _number(1, index + 1), _number(2, _MAPPING_ID), place)
    for index, (function, file, line, _) in enumerate(profile.stacks.frames):
        # With an equal system name, pprof would take `<module>` for a C++ template and drop it.
        name = _number(2, strings[function])
        yield _nested(5, _number(1, index + 1), name, _number(4, strings[file]), _number(5, line))


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value)


def _packed(field: int, values: Iterable[int]) -> bytes:
    return _nested(field, *map(_varint, values))


def _nested(field: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return _varint(field << 3 | 2) + _varint(len(body)) + body


def _varint(value: int) -> bytes:
    value %= 2**64
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)

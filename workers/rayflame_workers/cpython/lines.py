"""Decodes the tables that map a code object's instructions to source lines.

Real code keeps showing new instructions, so no table is walked by a loop in Python.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate

_NO_LINE_310 = 0x80
_ONE_LINE, _NO_COLUMNS, _LONG_FORM = 10, 13, 14

# From 3.11 only the first byte of an entry has its top bit set. It holds the entry's form and its length.
_TAILS = bytes(range(0x80))
_FORMS = [head >> 3 & 15 for head in range(256)]
_SIZES = bytes(2 * (head & 7) + 2 for head in range(256))
_SHORT_STEPS = bytes(form - _ONE_LINE if _ONE_LINE <= form < _NO_COLUMNS else 0 for form in _FORMS)
_IS_LONG = bytes(form in (_NO_COLUMNS, _LONG_FORM) for form in _FORMS)
_LONG_STEP = re.compile(rb"[\xe8-\xf7]([\x40-\x7f]{0,4}[\x00-\x3f]?)")

# On 3.10 an entry is a length and a signed step, which this shifts by 128.
_STEPS_310 = bytes(128 if step == _NO_LINE_310 else step ^ 0x80 for step in range(256))


def line_at(table: bytes, minor: int, first_line: int, offset: int) -> int:
    """The line of the instruction at a byte offset. One without a line gets that of the one before."""
    if minor == 10:
        steps = table[1::2][: _entries_up_to(offset, table[::2])]
        return max(first_line + sum(steps.translate(_STEPS_310)) - 128 * len(steps), 0)
    heads = table.translate(None, _TAILS)
    heads = heads[: _entries_up_to(offset, heads[: offset // 2 + 1].translate(_SIZES))]
    line = first_line + sum(heads.translate(_SHORT_STEPS))
    if long_count := heads.translate(_IS_LONG).count(1):
        line += sum(map(_signed_varint, _LONG_STEP.findall(table)[:long_count]))
    return max(line, 0)


def _entries_up_to(offset: int, sizes: bytes) -> int:
    return bisect_right(list(accumulate(sizes, initial=0)), offset)


@lru_cache(maxsize=1024)
def _signed_varint(data: bytes) -> int:
    value = sum((byte & 63) << 6 * index for index, byte in enumerate(data))
    return -(value >> 1) if value & 1 else value >> 1

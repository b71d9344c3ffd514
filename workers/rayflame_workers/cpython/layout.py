"""Where each interpreter version keeps what the reader needs, in bytes, on 64-bit platforms.

Versions are data: code elsewhere asks the layout. From 3.13 the interpreter publishes the offsets that
may move between patch releases, and those replace the table's. The tests compare both with the headers.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

from .errors import Unsupported
from .memory import Memory

# The same in every supported version.
OBJECT_TYPE = 8
OBJECT_SIZE = 16
TYPE_NAME = 24
TYPE_BASIC_SIZE = 32
TYPE_FLAGS = 168
TYPE_MEMBERS = 240
TYPE_BASE = 256
TYPE_DICT_OFFSET = 288
BYTES_DATA = 32
THREAD_NEXT = 8
GIL_SIZE = 208

FRAME_STATE_310 = 108  # negative at rest, 0 while running, positive when finished


@dataclass(frozen=True)
class Layout:
    minor: int
    runtime_interpreter: int
    runtime_main_thread: int
    gil: int  # in the runtime up to 3.11, then in the interpreter
    interpreter_threads: int
    interpreter_modules: int
    thread_frame: int  # the innermost frame, or the C frame that names it
    thread_ident: int
    thread_context: int  # followed by its version and the thread state's id
    frame_previous: int
    frame_code: int
    frame_globals: int
    frame_instruction: int
    frame_owner: int  # on 3.10, the frame's generator
    frame_stack_top: int
    frame_locals: int
    code_flags: int
    code_first_line: int
    code_filename: int
    code_name: int
    code_line_table: int
    generator_frame: int
    ascii_data: int
    compact_data: int
    type_shared_keys: int
    tuple_items: int
    interpreter_collecting: int  # after the counts of finished collections
    # None where the version has no such thing.
    thread_tid: int | None = None
    thread_chunk: int | None = None  # followed by the top of the data stack
    cframe_frame: int | None = None
    code_instructions: int | None = None


_V310 = Layout(
    minor=10,
    runtime_interpreter=40,
    runtime_main_thread=72,
    gil=352,
    interpreter_threads=8,
    interpreter_modules=856,
    thread_frame=24,
    thread_ident=176,
    thread_context=240,
    frame_previous=24,
    frame_code=32,
    frame_globals=48,
    frame_instruction=96,
    frame_owner=88,
    frame_stack_top=80,
    frame_locals=352,
    code_flags=36,
    code_first_line=40,
    code_filename=104,
    code_name=112,
    code_line_table=120,
    generator_frame=16,
    ascii_data=48,
    compact_data=72,
    type_shared_keys=872,
    tuple_items=24,
    interpreter_collecting=816,
)
_V311 = replace(
    _V310,
    minor=11,
    runtime_interpreter=48,
    runtime_main_thread=80,
    gil=360,
    interpreter_threads=16,
    interpreter_modules=888,
    thread_frame=56,
    thread_ident=152,
    thread_tid=160,
    thread_context=224,
    thread_chunk=296,
    cframe_frame=8,
    frame_previous=48,
    frame_globals=8,
    frame_instruction=56,
    frame_owner=69,
    frame_stack_top=64,
    frame_locals=72,
    code_flags=48,
    code_first_line=72,
    code_filename=112,
    code_name=128,
    code_line_table=136,
    code_instructions=184,
    generator_frame=80,
    interpreter_collecting=848,
)
_V312 = replace(
    _V311,
    minor=12,
    runtime_main_thread=64,
    gil=1040,
    interpreter_threads=72,
    interpreter_modules=944,
    thread_ident=136,
    thread_tid=144,
    thread_context=208,
    thread_chunk=232,
    cframe_frame=0,
    frame_previous=8,
    frame_code=0,
    frame_globals=24,
    frame_owner=70,
    code_first_line=68,
    code_instructions=192,
    generator_frame=72,
    ascii_data=40,
    compact_data=56,
    type_shared_keys=880,
    interpreter_collecting=312,
)
_TABLES = {10: _V310, 11: _V311, 12: _V312}

# Positions, in words, in the `_Py_DebugOffsets` of 3.13 and 3.14.
_PUBLISHED = {
    "runtime_interpreter": (5, 5),
    "interpreter_threads": (9, 9),
    "interpreter_modules": (11, 12),
    "gil": (15, 16),
    "thread_frame": (23, 26),
    "thread_ident": (24, 27),
    "thread_tid": (25, 28),
    "thread_chunk": (26, 29),
    "frame_previous": (29, 32),
    "frame_code": (30, 33),
    "frame_instruction": (31, 34),
    "frame_locals": (32, 35),
    "frame_owner": (33, 36),
    "code_filename": (35, 40),
    "code_name": (37, 42),
    "code_line_table": (38, 43),
    "code_first_line": (39, 44),
    "code_instructions": (43, 48),
    "interpreter_gc": (10, 11),
    "gc_collecting": (72, 82),
}


def layout_of(version: tuple[int, int, int], memory: Memory, runtime: int) -> Layout:
    major, minor, _ = version
    name = ".".join(map(str, version))
    if major != 3 or not 10 <= minor <= 14:
        raise Unsupported(f"Python {name} is not among the versions that can be read, 3.10 to 3.14")
    if minor in _TABLES:
        return _TABLES[minor]
    words = memory.pointers(runtime, 96)
    offsets: dict[str, Any] = {field: words[at[minor - 13]] for field, at in _PUBLISHED.items()}
    if words[0].to_bytes(8, "little") != b"xdebugpy" or max(offsets.values()) > 1 << 16:
        raise Unsupported(f"Python {name} does not describe its own layout in the known way")
    if words[2]:
        raise Unsupported(f"Python {name} is a free-threaded build")
    # What is not published lies at a fixed distance from something that is.
    newest_interpreter = offsets["runtime_interpreter"]
    offsets["runtime_interpreter"] = newest_interpreter + 8
    offsets["runtime_main_thread"] = newest_interpreter + 24
    offsets["thread_context"] = offsets["thread_chunk"] - 24
    offsets["interpreter_collecting"] = offsets.pop("interpreter_gc") + offsets.pop("gc_collecting")
    offsets["tuple_items"] = 24 if minor == 13 else 32
    return replace(_V312, minor=minor, cframe_frame=None, **offsets)


class Record:
    """Unpacks (offset, struct code) fields, and answers in the order given."""

    def __init__(self, *fields: tuple[int, str]) -> None:
        ordered = sorted(set(fields))
        codes = "<"
        for offset, code in ordered:
            if offset < struct.calcsize(codes):
                raise Unsupported(f"the interpreter describes overlapping fields: {ordered}")
            codes += f"{offset - struct.calcsize(codes)}x{code}"
        self.size = struct.calcsize(codes)
        unpack = struct.Struct(codes).unpack_from
        reorder = itemgetter(*map(ordered.index, fields))
        # Takes bytes and an offset. It is no method, since a hot loop cannot afford the call.
        self.at: Callable[..., tuple[int, ...]] = (
            unpack if list(fields) == ordered else lambda data, offset=0: reorder(unpack(data, offset))
        )

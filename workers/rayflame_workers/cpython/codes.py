"""Code objects, cached by address for as long as the bytes at that address stay the same."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from .errors import ReadError
from .layout import OBJECT_SIZE, OBJECT_TYPE, Record
from .lines import line_at
from .memory import Witness, holds
from .objects import Objects
from .samples import Code, Stack
from .stacks import shared_frame, stack_of

_RESUMABLE = 0x20 | 0x80 | 0x200  # generator, coroutine, asynchronous generator
_VARIABLES_310 = (72, 88, 80)  # the names of plain ones, of cells and of captured ones
_MAX_CODES = 2048
_MAX_LINE_TABLE_BYTES = 1 << 20
_CHECKS_TO_SETTLE = 16


class Variables(NamedTuple):
    slots: dict[str, int]
    total: int


@dataclass(slots=True, eq=False)
class RemoteCode:
    code: Code
    spans: bytes  # this and the next are its witness
    contents: bytes
    resumable: bool
    settles_at: int  # the count of checks from which its unchanged frames are taken to run it still
    line_table: bytes
    start: int  # what a frame's instruction field holds at the first instruction
    size: int
    prologue: int  # a frame that has not passed this offset is hidden from Python, and so from us
    stale: bool = False
    variables: Variables | None = None
    sites: dict[int, Site] = field(default_factory=dict)  # by a frame's instruction field


@dataclass(slots=True, eq=False)
class Site:
    """An instruction at which a frame was seen."""

    code: RemoteCode
    address: int  # of the code
    instruction: int
    frame: tuple[Code, int] | None  # None for one that Python would not show
    key: bytes  # equal for equal frames, in any process
    callees: dict[int, RemoteCode]  # the code that it is known to call, by a frame's code field
    callable_slot: int | None = None  # see `Callees`
    delegates: bool | None = None  # see `Awaits`


_code_of, _spans_of, _contents_of = map(attrgetter, ("code", "spans", "contents"))


_key_of, _frame_of = attrgetter("key"), attrgetter("frame")


def stack_at(sites: list[Site], repaired: bool) -> Stack:
    return stack_of(map(_key_of, sites), map(_frame_of, sites), repaired)


class Codes:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._layout = layout = objects.layout
        self.known: dict[int, RemoteCode] = {}
        self._functions: dict[int, RemoteCode] = {}  # met without a frame, and so without their module
        self._table_bytes = 0
        self._modules: dict[tuple[int, str], str] = {}  # by globals and file
        self.checks = 0  # of whole stacks
        self._header = Record(
            (OBJECT_TYPE, "Q"),
            (OBJECT_SIZE, "Q"),
            (layout.code_flags, "I"),
            (layout.code_first_line, "i"),
            (layout.code_filename, "Q"),
            (layout.code_name, "Q"),
            (layout.code_line_table, "Q"),
        )

    def at(self, address: int, module_globals: int) -> RemoteCode:
        known = self.known.get(address)
        if known and self.is_current(known):
            return known
        if len(self.known) >= _MAX_CODES or self._table_bytes > _MAX_LINE_TABLE_BYTES:
            self.forget()
        code = self.known[address] = self._read(address, module_globals, reused=known is not None)
        self._table_bytes += len(code.line_table)
        return code

    def forget(self) -> None:
        for code in self.known.values():
            code.sites.clear()  # through them, code that is still in use would keep all the rest
        self.known.clear()
        self._modules.clear()
        self._table_bytes = 0

    def last_seen_at(self, address: int) -> Code | None:
        """Unchecked, so only for the frames of a stack that has just been read."""
        known = self.known.get(address)
        if known is None and address and self._objects.type_name(self._objects.type_of(address)) == "code":
            return self._read(address, 0, reused=False).code
        return known.code if known else None

    def variables(self, address: int) -> Variables:
        """Where the frames of this code keep each variable."""
        code = self.known.get(address) or self._functions.get(address)
        if code is None or not self.is_current(code):
            if len(self._functions) >= _MAX_CODES:
                self._functions.clear()
            code = self._functions[address] = self._read(address, 0, reused=False)
        if code.variables is None:
            memory, layout = self._objects.memory, self._layout
            names: list[str] = []
            for listed in self._variable_lists(address):
                items = memory.pointers(listed + layout.tuple_items, memory.pointer(listed + OBJECT_SIZE))
                names += map(self._objects.text, items)
            code.variables = Variables({name: slot for slot, name in enumerate(names)}, len(names))
        return code.variables

    def variable_count(self, address: int) -> int:
        return sum(self._objects.memory.pointer(each + OBJECT_SIZE) for each in self._variable_lists(address))

    def _variable_lists(self, address: int) -> list[int]:
        offsets = _VARIABLES_310 if self._layout.minor == 10 else [self._layout.code_filename - 16]
        return [self._objects.memory.pointer(address + offset) for offset in offsets]

    def is_current(self, code: RemoteCode) -> bool:
        if not (code.stale or holds(self._objects.memory, code.spans, code.contents)):
            _discard(code)
        return not code.stale

    def are_current(self, sites: Iterable[Site]) -> bool:
        """Whether the code of each is still the one that we know. If not, `site` reads it anew."""
        self.checks += 1
        codes = set(map(_code_of, sites))
        if holds(self._objects.memory, b"".join(map(_spans_of, codes)), b"".join(map(_contents_of, codes))):
            return True
        for code in codes:
            self.is_current(code)
        return False

    def site(self, address: int, instruction: int, module_globals: int) -> Site:
        """Unchecked where the code is known, so `are_current` or `at` must vouch for it."""
        code, minor = self.known.get(address), self._layout.minor
        if code and (site := code.sites.get(instruction)):
            return site
        if not (code and not code.stale and _offset(code, instruction, minor) is not None):
            code = self.at(address, module_globals)
        offset = _offset(code, instruction, minor)
        if offset is None:
            _discard(code)
            raise ReadError(f"a frame of {code.code.name} is outside its code")
        first_line = code.code.first_line
        frame, key = None, b""
        if offset >= code.prologue:
            frame, key = shared_frame(
                code.code, line_at(code.line_table, minor, first_line, offset) or first_line
            )
        site = code.sites[instruction] = Site(code, address, instruction, frame, key, {})
        return site

    def _read(self, address: int, module_globals: int, reused: bool) -> RemoteCode:
        objects, layout = self._objects, self._layout
        instructions = layout.code_instructions
        header = objects.memory.read(address, instructions or self._header.size)
        kind, units, flags, first_line, filename, name, line_table = self._header.at(header)
        if objects.type_name(kind) != "code":
            raise ReadError(f"no code object at {address:#x}")
        path = sys.intern(objects.text(filename))
        code = Code(objects.text(name), path, first_line, self._module(module_globals, path))
        table = objects.byte_string(line_table)
        witness = Witness.of(
            address + layout.code_first_line, header[layout.code_first_line : self._header.size]
        )
        # Generated code comes and goes with its strings, and all of them can return to the same addresses.
        # From 3.12 the header has a serial number.
        generated = reused or _is_generated(path)
        if generated and layout.minor < 12:
            for at, text in ((name, code.name), (filename, code.filename)):
                if text.isascii():
                    witness = witness.plus(Witness.of(at + layout.ascii_data, text.encode() + b"\0"))
        resumable = bool(flags & _RESUMABLE)
        if instructions is None:
            start, size, prologue = 0, sum(table[::2]), -2
        else:
            first_traceable = int.from_bytes(header[instructions - 16 : instructions - 12], "little")
            start, size, prologue = (
                address + instructions,
                2 * units,
                -2 if resumable else 2 * first_traceable,
            )
        settles_at = sys.maxsize if generated or resumable else self.checks + _CHECKS_TO_SETTLE
        return RemoteCode(code, *witness, resumable, settles_at, table, start, size, prologue)

    def _module(self, module_globals: int, path: str) -> str:
        name = self._modules.get((module_globals, path))
        if name is None:
            try:
                name = self._objects.text(self._objects.lookup(module_globals, "__name__"))
            except ReadError:
                return ""
            if not _is_generated(path):
                self._modules[module_globals, path] = name
        return name


def _is_generated(path: str) -> bool:
    return path.startswith("<") and not path.startswith("<frozen ")


def _offset(code: RemoteCode, instruction: int, minor: int) -> int | None:
    offset = 2 * instruction if minor == 10 else instruction - code.start
    return offset if -2 <= offset <= code.size else None


def _discard(code: RemoteCode) -> None:
    code.stale = True
    code.sites.clear()

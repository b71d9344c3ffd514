"""Code objects, cached by address for as long as the bytes at that address stay the same."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from .errors import ReadError
from .layout import OBJECT_SIZE, OBJECT_TYPE, record
from .lines import line_at
from .memory import Witness
from .objects import Objects
from .samples import Code

_RESUMABLE = 0x20 | 0x80 | 0x200  # generator, coroutine, asynchronous generator
_VARIABLES_310 = (72, 88, 80)  # the names of plain ones, of cells and of captured ones
_MAX_CODES = 2048
_MAX_LINE_TABLE_BYTES = 1 << 20


class Variables(NamedTuple):
    slots: dict[str, int]
    total: int


@dataclass(slots=True, eq=False)
class RemoteCode:
    code: Code
    witness: Witness
    resumable: bool
    generated: bool  # made at run time, it seems
    line_table: bytes
    start: int  # what a frame's instruction field holds at the first instruction
    size: int
    prologue: int  # a frame that has not passed this offset is hidden from Python, and so from us
    stale: bool = False
    variables: Variables | None = None
    callables: dict[int, int] | None = None  # see `Callees`
    frames: dict[int, tuple[Code, int]] = field(default_factory=dict)


class Codes:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._layout = layout = objects.layout
        self._known: dict[int, RemoteCode] = {}
        self._functions: dict[int, RemoteCode] = {}  # met without a frame, and so without their module
        self._table_bytes = 0
        self.generation = 0  # rises with each code object read
        self._unpack, self._size = record(
            (OBJECT_TYPE, "Q"),
            (OBJECT_SIZE, "Q"),
            (layout.code_flags, "I"),
            (layout.code_first_line, "i"),
            (layout.code_filename, "Q"),
            (layout.code_name, "Q"),
            (layout.code_line_table, "Q"),
        )

    def at(self, address: int, module_globals: int) -> RemoteCode:
        known = self._known.get(address)
        if known and self.is_current(known):
            return known
        if len(self._known) >= _MAX_CODES or self._table_bytes > _MAX_LINE_TABLE_BYTES:
            self._known.clear()
            self._table_bytes = 0
        code = self._known[address] = self._read(address, module_globals, reused=known is not None)
        self.generation += 1
        self._table_bytes += len(code.line_table)
        return code

    def last_seen_at(self, address: int) -> Code | None:
        """Unchecked, so only for the frames of a stack that has just been read."""
        known = self._known.get(address)
        if known is None and address and self._objects.type_name(self._objects.type_of(address)) == "code":
            return self._read(address, 0, reused=False).code
        return known.code if known else None

    def variables(self, address: int) -> Variables:
        """Where the frames of this code keep each variable."""
        code = self._known.get(address) or self._functions.get(address)
        if code is None or not self.is_current(code):
            if len(self._functions) >= _MAX_CODES:
                self._functions.clear()
            code = self._functions[address] = self._read(address, 0, reused=False)
        if code.variables is None:
            memory, layout = self._objects.memory, self._layout
            names: list[str] = []
            for offset in _VARIABLES_310 if layout.minor == 10 else [layout.code_filename - 16]:
                listed = memory.pointer(address + offset)
                items = memory.pointers(listed + layout.tuple_items, memory.pointer(listed + OBJECT_SIZE))
                names += map(self._objects.text, items)
            code.variables = Variables({name: slot for slot, name in enumerate(names)}, len(names))
        return code.variables

    def is_current(self, code: RemoteCode) -> bool:
        code.stale = code.stale or not code.witness.holds(self._objects.memory)
        return not code.stale

    def frame(self, code: RemoteCode, instruction: int) -> tuple[Code, int] | None:
        """The code and line of a frame, or None for one that Python would not show."""
        frame = code.frames.get(instruction)
        if frame is None:
            minor = self._layout.minor
            offset = 2 * instruction if minor == 10 else instruction - code.start
            if not -2 <= offset <= code.size:
                code.stale = True
                raise ReadError(f"a frame of {code.code.name} is outside its code")
            if offset < code.prologue:
                return None
            line = line_at(code.line_table, minor, code.code.first_line, offset)
            frame = code.frames[instruction] = (code.code, line or code.code.first_line)
        return frame

    def _read(self, address: int, module_globals: int, reused: bool) -> RemoteCode:
        objects, layout = self._objects, self._layout
        instructions = layout.code_instructions
        header = objects.memory.read(address, instructions or self._size)
        kind, units, flags, first_line, filename, name, line_table = self._unpack(header, 0)
        if objects.type_name(kind) != "code":
            raise ReadError(f"no code object at {address:#x}")
        code = Code(objects.text(name), objects.text(filename), first_line, self._module(module_globals))
        table = objects.byte_string(line_table)
        witnesses = [
            Witness.of(address + layout.code_first_line, header[layout.code_first_line : self._size])
        ]
        # Generated code comes and goes with its strings, and all of them can return to the same addresses.
        # From 3.12 the header has a serial number.
        generated = reused or (code.filename.startswith("<") and not code.filename.startswith("<frozen "))
        if generated and layout.minor < 12:
            for at, text in ((name, code.name), (filename, code.filename)):
                if text.isascii():
                    witnesses.append(Witness.of(at + layout.ascii_data, text.encode() + b"\0"))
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
        return RemoteCode(code, Witness.join(witnesses), resumable, generated, table, start, size, prologue)

    def _module(self, module_globals: int) -> str:
        try:
            return self._objects.text(self._objects.lookup(module_globals, "__name__"))
        except ReadError:
            return ""

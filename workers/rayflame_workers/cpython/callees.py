"""Names the C function that a thread's innermost frame is calling."""

from __future__ import annotations

import sys

from .bytecode import callable_slots, is_call
from .codes import Codes, Site
from .layout import OBJECT_TYPE
from .objects import Objects
from .samples import Code
from .snapshots import shapes_of

_FUNCTIONS = ("builtin_function_or_method", "builtin_method", "cython_function_or_method")
_BYTECODE_310, _EXCEPTION_TABLE = 48, 40
_MAX_CODE_BYTES = 1 << 15
_MAX_NAMES = 1024
_MAX_CODES = 4096
_NO_CALL = -1

# Following a function's bytecode is dear, and a node's workers run the same functions.
_known_slots: dict[tuple[Code, int, bytes], dict[int, int]] = {}


class Callees:
    def __init__(self, objects: Objects, codes: Codes) -> None:
        self._objects, self._memory, self._layout, self._codes = (
            objects,
            objects.memory,
            objects.layout,
            codes,
        )
        self._shapes = shapes_of(objects.layout)
        self._names: dict[tuple[int, int, int], str] = {}

    def name(self, site: Site, frame: int) -> str:
        """Empty unless the frame is still at the very call where it was sampled."""
        if site.callable_slot is None:
            site.callable_slot = self._find_slot(site)
        if site.callable_slot == _NO_CALL:
            return ""
        data = self._memory.read(frame, self._layout.frame_locals + 8 * (site.callable_slot + 2))
        _, code, instruction, _, _ = self._shapes.frame.at(data)
        if code & ~1 != site.address or instruction != site.instruction:
            return ""
        first, second = memoryview(data[-16:]).cast("Q")
        return self._describe(first & ~1 or second)

    def _find_slot(self, site: Site) -> int:
        code, minor = site.code, self._layout.minor
        if minor != sys.version_info.minor or code.size > _MAX_CODE_BYTES:
            return _NO_CALL
        offset = 2 * site.instruction if minor == 10 else site.instruction - code.start
        key = code.code, code.size, code.line_table
        slots = _known_slots.get(key)
        if slots is None:
            objects, memory = self._objects, self._memory
            if minor == 10:
                bytecode = objects.byte_string(memory.pointer(site.address + _BYTECODE_310))
            else:
                bytecode = memory.read(code.start, code.size)
            if not (0 <= offset < len(bytecode) and is_call(bytecode[offset])):
                return _NO_CALL
            if len(_known_slots) >= _MAX_CODES:
                _known_slots.clear()
            slots = self._find_slots(site, bytecode)
            if slots:
                _known_slots[key] = slots
        return slots.get(offset, _NO_CALL)

    def _find_slots(self, site: Site, bytecode: bytes) -> dict[int, int]:
        handlers = b""
        if self._layout.minor > 10:
            handlers = self._objects.byte_string(self._memory.pointer(site.address + _EXCEPTION_TABLE))
        try:
            slots = callable_slots(bytecode, handlers, site.code.resumable)
        except (ValueError, TypeError, LookupError, OverflowError):
            return {}  # it was being rewritten or freed
        variables = self._codes.variable_count(site.address)
        return {offset: variables + depth for offset, depth in slots.items()}

    def _describe(self, function: int) -> str:
        objects = self._objects
        kind, first, second, module = self._memory.pointers(function + OBJECT_TYPE, 4)
        type_name = objects.type_name(kind).rpartition(".")[2]
        if type_name not in _FUNCTIONS and type_name != "method_descriptor":
            return ""
        owner = objects.type_of(second) if second and type_name in _FUNCTIONS else second
        if (first, owner, module) not in self._names:
            if len(self._names) >= _MAX_NAMES:
                self._names.clear()
            if type_name == "method_descriptor":
                home, name = objects.type_name(first), objects.text(second)
            else:
                home, name = self._home(second, module), objects.c_string(self._memory.pointer(first))
            self._names[first, owner, module] = name if home in ("", "builtins") else f"{home}.{name}"
        return self._names[first, owner, module]

    def _home(self, bound_to: int, module: int) -> str:
        objects = self._objects
        if module and objects.type_name(objects.type_of(module)) == "str":
            return objects.text(module)
        kind = objects.type_name(objects.type_of(bound_to)) if bound_to else ""
        return "" if kind in ("type", "module", "PyCapsule") or "cython" in kind else kind

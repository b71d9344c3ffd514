"""Names the C function that a thread's innermost frame is calling."""

from __future__ import annotations

import sys

from .bytecode import callable_slots
from .calls import Call
from .codes import Codes, RemoteCode
from .layout import OBJECT_TYPE
from .objects import Objects
from .snapshots import shapes_of

_FUNCTIONS = ("builtin_function_or_method", "builtin_method", "cython_function_or_method")
_BYTECODE_310, _EXCEPTION_TABLE = 48, 40
_MAX_CODE_BYTES = 1 << 15
_MAX_NAMES = 1024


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

    def name(self, leaf: Call, frame: int) -> str:
        """Empty unless the frame is still at the very call where it was sampled."""
        code, layout = leaf.code, self._layout
        if code is None or layout.minor != sys.version_info.minor:
            return ""
        address, instruction = leaf.site
        if code.callables is None:
            code.callables = self._find_callables(address, code)
        slot = code.callables.get(2 * instruction if layout.minor == 10 else instruction - code.start)
        if slot is None:
            return ""
        data = self._memory.read(frame, layout.frame_locals + 8 * (slot + 2))
        _, code_now, instruction_now, _, _ = self._shapes.frame(data, 0)
        if (code_now & ~1, instruction_now) != leaf.site:
            return ""
        first, second = memoryview(data[-16:]).cast("Q")
        return self._describe(first & ~1 or second)

    def _find_callables(self, address: int, code: RemoteCode) -> dict[int, int]:
        objects, memory = self._objects, self._memory
        if code.size > _MAX_CODE_BYTES:
            return {}
        if self._layout.minor == 10:
            bytecode, handlers = objects.byte_string(memory.pointer(address + _BYTECODE_310)), b""
        else:
            bytecode = memory.read(code.start, code.size)
            handlers = objects.byte_string(memory.pointer(address + _EXCEPTION_TABLE))
        try:
            slots = callable_slots(bytecode, handlers, code.resumable)
        except (ValueError, TypeError, LookupError, OverflowError):
            return {}  # it was being rewritten or freed
        variables = self._codes.variables(address).total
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

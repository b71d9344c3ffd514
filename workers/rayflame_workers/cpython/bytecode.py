"""Where on a frame's value stack each call keeps its callable. Only for this interpreter's own bytecode."""

from __future__ import annotations

import dis
import sys
from types import SimpleNamespace
from typing import Any, NamedTuple

_dis: Any = dis  # its private helpers know the specialised instructions, which running code is full of
_CALLS = (
    "CALL",
    "CALL_KW",
    "CALL_FUNCTION",
    "CALL_FUNCTION_KW",
    "CALL_FUNCTION_EX",
    "CALL_METHOD",
    "PRECALL",
)
_RETURNS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_JUMPS = ("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_DISGUISED = ("INSTRUMENTED_", "ENTER_EXECUTOR", "<")  # by a debugger or the JIT, or garbage
_FIRST_WITH_ARGUMENT = dis.HAVE_ARGUMENT if sys.version_info < (3, 13) else 0  # then any may be given one


class _Operation(NamedTuple):
    plain: int  # its number before it was specialised
    size: int  # with its caches
    jump_step: int  # bytes per unit of its argument, or 0
    goes_on: bool
    result_slots: int  # that take the place of a call's operands, or 0


def _describe(number: int) -> _Operation | None:
    plain = getattr(dis, "_deoptop", int)(number)
    name = dis.opname[plain]
    if name.startswith(_DISGUISED):
        return None
    caches = getattr(dis, "_inline_cache_entries", {})
    size = 2 + 2 * (caches.get(name, 0) if isinstance(caches, dict) else caches[plain])
    jump_step = (plain in dis.hasjrel or plain in dis.hasjabs) * (-2 if "BACKWARD" in name else 2)
    goes_on = name not in _RETURNS and name not in _JUMPS
    return _Operation(plain, size, jump_step, goes_on, (name in _CALLS) + (name == "PRECALL"))


_OPERATIONS = list(map(_describe, range(256)))


def is_call(number: int) -> bool:
    operation = _OPERATIONS[number]
    return bool(operation and operation.result_slots)


def callable_slots(code: bytes, exception_table: bytes, resumable: bool) -> dict[int, int]:
    """A call's offset -> the depth at which its operands begin. Empty unless all paths agree on depths."""
    # A generator begins by dropping the value that it was sent, which the counts allow for only from 3.13.
    todo = [(0, int(resumable and sys.version_info < (3, 13)))]
    if exception_table:
        handlers = _dis._parse_exception_table(SimpleNamespace(co_exceptiontable=exception_table))
        todo += [(each.target, each.depth + each.lasti + 1) for each in handlers]
    depths: dict[int, int] = {}
    slots = {}
    for offset, depth in todo:
        high = 0
        while offset not in depths:
            operation = _OPERATIONS[code[offset]] if offset >= 0 <= depth else None
            if operation is None:
                return {}
            depths[offset] = depth
            plain, size, jump_step, goes_on, result_slots = operation
            argument = high | code[offset + 1]
            high = argument << 8 if plain == dis.EXTENDED_ARG else 0
            given = argument if plain >= _FIRST_WITH_ARGUMENT else None
            if jump_step:
                target = jump_step * argument + (0 if plain in dis.hasjabs else offset + size)
                todo.append((target, depth + dis.stack_effect(plain, given, jump=True)))
            if not goes_on:
                break
            depth += dis.stack_effect(plain, given, jump=False)
            if result_slots:
                slots[offset] = depth - result_slots
            offset += size
        if depths[offset] != depth:
            return {}
    return slots

"""Where on a frame's value stack each call keeps its callable. Only for this interpreter's own bytecode."""

from __future__ import annotations

import dis
import sys
from types import SimpleNamespace
from typing import Any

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


def callable_slots(code: bytes, exception_table: bytes, resumable: bool) -> dict[int, int]:
    """A call's offset -> the depth at which its operands begin. Empty unless all paths agree on depths."""
    original = getattr(dis, "_deoptop", int)
    listed = [(fields[0], original(fields[-2]), fields[-1]) for fields in _dis._unpack_opargs(code)]
    ends = [*(offset for offset, _, _ in listed[1:]), len(code)]
    instructions = {
        offset: (op, argument, end) for (offset, op, argument), end in zip(listed, ends, strict=True)
    }
    # A generator begins by dropping the value that it was sent, which the counts allow for only from 3.13.
    todo = [(0, int(resumable and sys.version_info < (3, 13)))]
    if exception_table:
        handlers = _dis._parse_exception_table(SimpleNamespace(co_exceptiontable=exception_table))
        todo += [(each.target, each.depth + each.lasti + 1) for each in handlers]
    depths: dict[int, int] = {}
    slots = {}
    while todo:
        offset, depth = todo.pop()
        if offset in depths and depths[offset] == depth:
            continue
        if offset in depths or offset not in instructions or depth < 0:
            return {}
        depths[offset] = depth
        op, argument, end = instructions[offset]
        name = dis.opname[op]
        if name.startswith(_DISGUISED):
            return {}
        if op in dis.hasjrel or op in dis.hasjabs:
            distance = -2 * argument if "BACKWARD" in name else 2 * argument
            target = distance if op in dis.hasjabs else end + distance
            todo.append((target, depth + dis.stack_effect(op, argument, jump=True)))
        if name not in _RETURNS and name not in _JUMPS:
            depth += dis.stack_effect(op, argument, jump=False)
            todo.append((end, depth))
        if name in _CALLS:
            slots[offset] = depth - (2 if name == "PRECALL" else 1)  # the result takes their place
    return slots

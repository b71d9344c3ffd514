"""The depth of the value stack at each call, on each interpreter's own bytecode."""

from tests.workers.cpython.targets import run_with_reader

# Real code of many shapes. Its depths add up only if every path and handler is followed rightly.
PROGRAM = """
import asyncio.base_events, dis, subprocess
from rayflame_workers.cpython.bytecode import callable_slots

todo = [compile(open(each.__file__).read(), "", "exec") for each in (asyncio.base_events, subprocess)]
checked, failed = 0, []
for code in todo:
    todo += [each for each in code.co_consts if isinstance(each, type(code))]
    if any(each.opname in ("CALL", "CALL_FUNCTION", "CALL_METHOD") for each in dis.get_instructions(code)):
        handlers = getattr(code, "co_exceptiontable", b"")
        slots = callable_slots(code.co_code, handlers, bool(code.co_flags & 0x2A0))
        checked += 1
        if not slots or not all(0 <= slot < code.co_stacksize for slot in slots.values()):
            failed.append(code.co_name)
print(checked > 100, failed)
"""


def test_every_call_of_the_standard_library_has_its_slot(python):
    assert run_with_reader(python, PROGRAM) == "True []\n"

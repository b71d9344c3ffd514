"""The layout, against each interpreter's own headers."""

import shutil
import subprocess
from dataclasses import asdict
from pathlib import Path

from rayflame_workers.cpython.runtime import find_runtime
from tests.support.needs import missing
from tests.workers.cpython.targets import run_with_reader

# Our name -> the struct and its field, by the version from which that holds.
FIELDS = {
    "runtime_interpreter": {10: "_PyRuntimeState, interpreters.main"},
    "runtime_main_thread": {10: "_PyRuntimeState, main_thread"},
    "gil": {10: "_PyRuntimeState, ceval.gil", 12: "PyInterpreterState, _gil"},
    "interpreter_threads": {10: "PyInterpreterState, tstate_head", 11: "PyInterpreterState, threads.head"},
    "interpreter_modules": {10: "PyInterpreterState, modules", 12: "PyInterpreterState, imports.modules"},
    "thread_frame": {
        10: "PyThreadState, frame",
        11: "PyThreadState, cframe",
        13: "PyThreadState, current_frame",
    },
    "thread_ident": {10: "PyThreadState, thread_id"},
    "thread_tid": {11: "PyThreadState, native_thread_id"},
    "thread_context": {10: "PyThreadState, context"},
    "thread_chunk": {11: "PyThreadState, datastack_chunk"},
    "cframe_frame": {11: "_PyCFrame, current_frame"},
    "frame_previous": {10: "Frame, f_back", 11: "Frame, previous"},
    "frame_code": {10: "Frame, f_code", 13: "Frame, f_executable"},
    "frame_globals": {10: "Frame, f_globals"},
    "frame_instruction": {10: "Frame, f_lasti", 11: "Frame, prev_instr", 13: "Frame, instr_ptr"},
    "frame_owner": {10: "Frame, f_gen", 11: "Frame, owner"},
    "frame_stack_top": {10: "Frame, f_stackdepth", 11: "Frame, stacktop", 14: "Frame, stackpointer"},
    "frame_locals": {10: "Frame, f_localsplus", 11: "Frame, localsplus"},
    "code_flags": {10: "PyCodeObject, co_flags"},
    "code_first_line": {10: "PyCodeObject, co_firstlineno"},
    "code_filename": {10: "PyCodeObject, co_filename"},
    "code_name": {10: "PyCodeObject, co_name", 11: "PyCodeObject, co_qualname"},
    "code_line_table": {10: "PyCodeObject, co_linetable"},
    "code_instructions": {11: "PyCodeObject, co_code_adaptive"},
    "generator_frame": {10: "PyGenObject, gi_frame", 11: "PyGenObject, gi_iframe"},
    "type_shared_keys": {10: "PyHeapTypeObject, ht_cached_keys"},
    "tuple_items": {10: "PyTupleObject, ob_item"},
    "interpreter_collecting": {10: "PyInterpreterState, gc.collecting"},
}
SIZES = {"ascii_data": "PyASCIIObject", "compact_data": "PyCompactUnicodeObject"}
HEADERS = ["runtime", "interp", "frame", "interpframe"]


def test_offsets_match_the_headers(play, python):
    include = Path(run_with_reader(python, "import sysconfig; print(sysconfig.get_path('include'), end='')"))
    if not shutil.which("cc") or not (include / "internal").exists():
        missing(f"no C compiler, or no headers in {include}")
    offsets = asdict(find_runtime(play(python, "replaced")[1].memory).layout)
    minor = offsets.pop("minor")
    facts = [f"sizeof({struct}) == {offsets.pop(name)}" for name, struct in SIZES.items()]
    for name, offset in offsets.items():
        if offset is not None:
            field = FIELDS[name][max(since for since in FIELDS[name] if since <= minor)]
            facts.append(f"offsetof({field}) == {offset}")
    headers = [include / f"internal/pycore_{name}.h" for name in HEADERS]
    lines = [
        "#define Py_BUILD_CORE",
        "#include <Python.h>",
        "#include <stddef.h>",
        "#include <frameobject.h>",
    ]
    lines += [f'#include "{header}"' for header in headers if header.exists()]
    lines.append(f"typedef {'PyFrameObject' if minor == 10 else '_PyInterpreterFrame'} Frame;")
    lines += [f'_Static_assert({fact}, "{fact}");' for fact in facts]
    command = ["cc", "-fsyntax-only", f"-I{include}", f"-I{include}/internal", "-x", "c", "-"]
    compiler = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert compiler.returncode == 0, compiler.stderr

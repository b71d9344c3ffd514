"""Opens a Python program that a worker has started to that worker's raylet, as the worker hook would.

It runs at the start of whichever Python 3 the job has chosen. So it stands alone, starts no thread, and
then gives way to the `sitecustomize` that it has hidden.
"""

import os
import sys

_PR_SET_PTRACER = 0x59616D61


def _admit_raylet() -> None:
    pid = os.getppid()
    while True:  # until /proc/0 is not found
        with open("/proc/" + str(pid) + "/stat", "rb") as file:
            head, _, tail = file.read().rpartition(b")")
        if head.endswith(b" (raylet"):
            break
        pid = int(tail.split()[1])

    import ctypes

    prctl, arguments = ctypes.CDLL(None).prctl, [ctypes.c_ulong(each) for each in (pid, 0, 0, 0)]
    prctl(_PR_SET_PTRACER, *arguments)
    os.register_at_fork(after_in_child=lambda: prctl(_PR_SET_PTRACER, *arguments))


if __name__ == "sitecustomize":
    try:  # noqa: SIM105, since `contextlib` is slow to import
        _admit_raylet()
    except Exception:
        pass
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
    del sys.modules[__name__]
    __import__(__name__)  # if there is no other, Python ignores the ImportError

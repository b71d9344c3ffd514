"""Runs py-spy and makes sure that it ends: `python native_guard.py DEADLINE COMMAND...`.

py-spy is asked to stop at the deadline, on the monotonic clock, or when standard input closes, as it
does if the agent dies. Then it is killed. The kernel resumes whatever a dead tracer had paused.
This is a process of its own so that a frozen agent changes nothing. It needs only the standard library.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
import time

GRACE_SECONDS = 2.0
STARTED = "rayflame started py-spy at"

_PR_SET_PDEATHSIG = 1


def main(deadline: float, command: list[str]) -> None:
    # A Ray worker blocks and ignores some signals, and its children inherit that.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in (signal.SIGINT, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    guard_pid = os.getpid()

    def before_exec() -> None:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != guard_pid:
            os._exit(1)
        print(STARTED, time.monotonic(), flush=True)

    ended, held_by_spy = os.pipe()
    os.set_inheritable(held_by_spy, True)
    spy = subprocess.Popen(command, stdin=subprocess.DEVNULL, close_fds=False, preexec_fn=before_exec)
    os.close(held_by_spy)
    select.select([sys.stdin, ended], [], [], max(deadline - time.monotonic(), 0))
    spy.send_signal(signal.SIGINT)
    select.select([ended], [], [], GRACE_SECONDS)
    spy.kill()
    spy.wait()


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:])

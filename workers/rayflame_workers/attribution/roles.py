"""Decides what a thread is doing for the job: running a call, helping one, or nothing."""

from __future__ import annotations

from typing import NamedTuple

from rayflame_workers.attribution.process import Process
from rayflame_workers.attribution.traces import Activity
from rayflame_workers.cpython import TAG_CHANGED, RunState, Thread
from rayflame_workers.protocol import DISK_WAIT, HOLDS_GIL, IN_LOOP, ON_CPU, STATE_UNKNOWN, STOPPED, WANTS_GIL
from rayflame_workers.ray_private.names import LOOP_THREAD
from rayflame_workers.readers.calls import Call

_STATE_BITS = {
    RunState.RUNNING: ON_CPU,
    RunState.GIL_WAIT: WANTS_GIL,
    RunState.DISK_WAIT: DISK_WAIT,
    RunState.STOPPED: STOPPED,
    RunState.UNKNOWN: STATE_UNKNOWN,
}


class Owner(NamedTuple):
    role: str  # see `Track.role`
    call: Call | None = None
    otherwise: str = "background"  # see `name_work`


IDLE = Owner("idle", otherwise="ray")
_RAY = Owner("thread", otherwise="ray")
UNATTRIBUTED = Owner("task", otherwise="unattributed")
_DRIVER = Owner("task")


def owner_of(process: Process, thread: Thread, activity: Activity) -> Owner:
    """For a helper thread or a child, the call is only a candidate: it may be older than that call."""
    root, tag = process.root, thread.tag
    if root is not process:
        return IDLE if activity.parked or activity.is_profiler else Owner("child", root.call)
    # A frameless thread is between two calls, whatever Ray's context still says.
    if isinstance(tag, Call) and (thread.stack.frames or thread.stack.cut):
        return Owner("task", tag)
    if activity.parked or activity.is_profiler:
        return IDLE
    on_loop = thread.name.startswith(LOOP_THREAD)
    if not activity.has_own_code and (activity.has_ray_code or on_loop):
        if activity.waits or thread.state is not RunState.RUNNING:
            return IDLE
        return UNATTRIBUTED if tag is TAG_CHANGED else _RAY
    if process.executor.is_driver and thread.is_main:
        return _DRIVER
    if tag is TAG_CHANGED or on_loop or thread.is_main:
        return UNATTRIBUTED
    return Owner("thread", root.call)


def coroutine_owner(call: Call | None, activity: Activity) -> Owner:
    if not activity.has_own_code:
        return IDLE
    return Owner("task", call) if call else Owner("thread")


def state_of(thread: Thread, activity: Activity, owner: Owner) -> int:
    state = _STATE_BITS.get(thread.state, 0) | (HOLDS_GIL if thread.holds_gil else 0)
    if owner is not IDLE and (activity.in_serve_loop or thread.name.startswith(LOOP_THREAD)):
        is_constructor = owner.call is not None and owner.call.function.endswith(".__init__")
        return state if is_constructor else state | IN_LOOP
    return state

"""Says why a process cannot be read from outside, and what to do about it."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_HOOK = "start the job with ray.init(runtime_env=coordinator.runtime_env())"
_CAPABILITY = "give Ray's processes the SYS_PTRACE capability"


class Observed(NamedTuple):
    platform: str
    own_user: int
    target_user: int | None = None  # None: not known
    ptrace_scope: int | None = None  # None: the kernel has no Yama
    shielded: bool = False  # even what Yama leaves open is closed


def explain_denial(pid: int, hooked: bool = False) -> str:
    """`hooked` says that the process has the worker hook already."""
    return explain(pid, observe(pid), hooked)


def observe(pid: int) -> Observed:
    seen = Observed(sys.platform, os.geteuid())
    with suppress(OSError, ValueError):
        seen = seen._replace(ptrace_scope=int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text()))
    with suppress(OSError, ValueError, IndexError):
        users = Path(f"/proc/{pid}/status").read_bytes().partition(b"\nUid:")[2].split()[:3]
        seen = seen._replace(
            target_user=next((int(u) for u in users if int(u) != seen.own_user), int(users[0]))
        )
    try:
        os.readlink(f"/proc/{pid}/exe")
    except OSError as error:
        seen = seen._replace(shielded=isinstance(error, PermissionError))
    return seen


def explain(pid: int, seen: Observed, hooked: bool) -> str:
    cause, remedy, hook_gives = _diagnose(seen)
    remedies = [f"{_HOOK}, which {hook_gives}"] if hook_gives and not hooked else []
    remedies += [remedy] if remedy else []
    advice = ", or ".join(remedies)
    return f"Process {pid} cannot be read from outside: {cause}." + (
        f" {advice[0].upper()}{advice[1:]}." if advice else ""
    )


def _diagnose(seen: Observed) -> tuple[str, str, str]:
    """The cause, a remedy other than the hook, and what the hook would give."""
    inside = "samples it from inside"
    scope = f"kernel.yama.ptrace_scope is {seen.ptrace_scope}"
    if seen.platform != "linux":
        return (
            f"that needs Linux, and this is {'macOS' if seen.platform == 'darwin' else seen.platform}",
            "",
            inside,
        )
    is_foreign = seen.target_user not in (None, seen.own_user)
    if is_foreign:
        cause = f"it runs as user {seen.target_user}, and Ray as user {seen.own_user}"
        return cause, "run both as one user" + ("" if seen.ptrace_scope == 3 else f", or {_CAPABILITY}"), ""
    if seen.ptrace_scope == 3:
        return f"{scope}, which forbids it to everyone until the next boot", "", inside
    if seen.shielded:
        cause = "it is not dumpable (see PR_SET_DUMPABLE), or has privileges that the agent lacks"
        return cause, _CAPABILITY, inside
    if seen.ptrace_scope:
        remedy = f"{_CAPABILITY}, or run `sudo sysctl kernel.yama.ptrace_scope=0`"
        return scope, remedy, "lets the agent read it" if seen.ptrace_scope == 1 else inside
    cause = (
        "ptrace_scope allows it, so a security policy such as AppArmor, SELinux or a sandbox is in the way"
    )
    return cause, "allow ptrace between Ray's processes in that policy", inside

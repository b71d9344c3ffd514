"""Says why a process cannot be read from outside, and what to do about it.

A remedy is offered only where it would work: for that cause, that kind of process and that node.
"""

from __future__ import annotations

import os
import shutil
import sys
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from rayflame_workers.ray_private import names

_PRELOAD = "rayflame_workers.preload"
SETTING = f"{names.PRELOAD_VARIABLE}={_PRELOAD}"
_HOOK = "start the job with ray.init(runtime_env=coordinator.runtime_env())"
_CAPABILITY = "give Ray's processes the SYS_PTRACE capability"
_CAP_SYS_PTRACE = 1 << 19

Role = Literal["worker", "driver", "child"]


class Observed(NamedTuple):
    platform: str
    own_user: int
    target_user: int | None = None  # None: not known
    ptrace_scope: int | None = None  # None: the kernel has no Yama
    shielded: bool = False  # even what Yama leaves open is closed
    below_raylet: bool = True  # unlike a driver that was started by hand
    has_capability: bool = False
    has_sudo: bool = False  # the program; running it to learn more would be logged
    has_setting: bool = False
    has_package: bool = True  # the node itself, whereas the agent brings its own copy

    @property
    def is_closed(self) -> bool:
        """Whether the agent can read a worker from outside only with the worker's or root's help."""
        scope = self.ptrace_scope
        return self.platform != "linux" or scope == 3 or (bool(scope) and not self.has_capability)

    @property
    def sudo_would_help(self) -> bool:
        is_own = self.target_user in (None, self.own_user)
        return self.ptrace_scope in (1, 2) and is_own and not self.shielded


def explain_denial(pid: int, hooked: bool = False, role: Role = "worker", sudo_failure: str = "") -> str:
    """`hooked` says that the process has the worker hook already."""
    return explain(pid, observe(pid), hooked, role, sudo_failure)


def observe(pid: int) -> Observed:
    seen = Observed(
        sys.platform,
        os.geteuid(),
        has_sudo=bool(shutil.which("sudo")),
        has_setting=_PRELOAD in sys.modules,  # the agent is a worker too
        has_package=_node_has_package(),
    )
    with suppress(OSError, ValueError):
        seen = seen._replace(ptrace_scope=int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text()))
    with suppress(OSError, ValueError, IndexError):
        seen = seen._replace(has_capability=bool(int(_status("self", b"CapEff")[0], 16) & _CAP_SYS_PTRACE))
        users = [int(each) for each in _status(pid, b"Uid")[:3]]
        seen = seen._replace(target_user=next((each for each in users if each != seen.own_user), users[0]))
    with suppress(psutil.Error):
        ancestors = psutil.Process(pid).parents()
        seen = seen._replace(below_raylet=any(each.name() == names.RAYLET for each in ancestors))
    try:
        os.readlink(f"/proc/{pid}/exe")
    except OSError as error:
        seen = seen._replace(shielded=isinstance(error, PermissionError))
    return seen


def may_be_python(pid: int) -> bool:
    """By what Yama leaves open. Any other program has no frames to read, so it needs no permission."""
    try:
        program = os.path.basename(os.readlink(f"/proc/{pid}/exe"))
        return "python" in program or b"/libpython" in Path(f"/proc/{pid}/maps").read_bytes()
    except OSError:
        return True


def explain(pid: int, seen: Observed, hooked: bool, role: Role = "worker", sudo_failure: str = "") -> str:
    cause, remedies, hook_gives = _diagnose(seen)
    sentences = [f"Process {pid} cannot be read from outside: {cause}."]
    if sudo_failure:
        sentences.append(f"`--sudo` did not help: {sudo_failure}.")
    elif seen.has_sudo and seen.sudo_would_help:
        sentences.append("If sudo needs no password there, `rayflame dump --sudo` reads it now.")
    if hook_gives and not hooked and (openers := _openers(seen, role)):
        sentences.append(f"From the job's next start, this {hook_gives}: {', or '.join(openers)}.")
    if remedies:
        sentences.append(f"An administrator can {remedies}.")
    return " ".join(sentences)


def _diagnose(seen: Observed) -> tuple[str, str, str]:
    """The cause, an administrator's remedies, and what the hook would give."""
    inside = "samples it from inside"
    scope = f"kernel.yama.ptrace_scope is {seen.ptrace_scope}"
    if seen.platform != "linux":
        system = "macOS" if seen.platform == "darwin" else seen.platform
        return f"that needs Linux, and this is {system}", "", inside
    if seen.target_user not in (None, seen.own_user):
        cause = f"it runs as user {seen.target_user}, and Ray as user {seen.own_user}"
        return cause, "run both as one user" + ("" if seen.ptrace_scope == 3 else f", or {_CAPABILITY}"), ""
    if seen.ptrace_scope == 3:
        return f"{scope}, which forbids it to everyone until the next boot", "", inside
    if seen.shielded:
        cause = "it is not dumpable (see PR_SET_DUMPABLE), or has privileges that the agent lacks"
        return cause, _CAPABILITY, inside
    if seen.ptrace_scope:
        remedy = f"{_CAPABILITY}, or run `sysctl kernel.yama.ptrace_scope=0`"
        return scope, remedy, "lets the agent read it" if seen.ptrace_scope == 1 else inside
    cause = (
        "ptrace_scope allows it, so a security policy such as AppArmor, SELinux or a sandbox is in the way"
    )
    return cause, "allow ptrace between Ray's processes in that policy", inside


def _openers(seen: Observed, role: Role) -> list[str]:
    """The ways to get the hook, or its permission, into such a process."""
    needs_only_permission = seen.ptrace_scope == 1 and not seen.shielded
    setting = []
    if seen.below_raylet and (role == "worker" or needs_only_permission):
        if not seen.has_setting:
            install = "" if seen.has_package else "install rayflame on each node and "
            setting = [f"{install}start each node with `{SETTING} ray start`"]
        elif not seen.has_package:
            setting = [f"install rayflame on that node, whose workers cannot import {_PRELOAD}"]
        elif role == "worker":
            setting = ["install rayflame in the job's own Python environment"]
        else:
            setting = ["start it without `-E`, `-I` or `-S`, and with the worker's PYTHONPATH"]
    others = {"worker": [_HOOK], "driver": ["start the script with `rayflame run`"], "child": []}
    return setting + others[role]


@cache
def _node_has_package() -> bool:
    folders = [each for each in sys.path if names.RUNTIME_ENV_FOLDER not in each]
    return PathFinder.find_spec(_PRELOAD.partition(".")[0], folders) is not None


def _status(pid: int | str, field: bytes) -> list[bytes]:
    return Path(f"/proc/{pid}/status").read_bytes().partition(b"\n" + field + b":")[2].split()

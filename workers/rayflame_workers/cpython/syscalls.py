"""Names what a sleeping thread is blocked on, from its system call and the descriptors in it."""

from __future__ import annotations

import os
import platform
import re
import struct
from pathlib import Path
from typing import NamedTuple

from .memory import Memory
from .peers import Peers

# A kind of call -> its numbers on x86-64, and on arm64.
_CALLS = {
    "transfer": (
        (0, 1, 17, 18, 19, 20, 40, 42, 43, 44, 45, 46, 47, 74, 75, 288, 295, 296, 299, 307),
        (63, 64, 65, 66, 67, 68, 69, 70, 71, 82, 83, 202, 203, 206, 207, 211, 212, 242, 243, 269),
    ),
    "poll": ((7,), ()),
    "ppoll": ((271,), (73,)),
    "select": ((23, 270), (72,)),
    "epoll": ((232, 281), (22,)),
    "sleep": ((34, 35, 230), (101, 115)),
    "futex": ((202,), (98,)),
    "flock": ((73,), (32,)),
    "fcntl": ((72,), (25,)),
    "wait4": ((61,), (260,)),
    "waitid": ((247,), (95,)),
}
_MACHINES = ("x86_64", "aarch64")
_WAITING_LOCKS = (7, 38)  # F_SETLKW and F_OFD_SETLKW
_P_PID = 1
_NOT_ON_DISK = ("/dev/", "/proc/", "/sys/")
_POLLED = struct.Struct("<i4x")
_EPOLLED = re.compile(r"^tfd: *(\d+)", re.MULTILINE)
_MAX_DESCRIPTORS = 16
_MAX_SELECTED = 1024


class Block(NamedTuple):
    kind: str  # socket, pipe, disk, file_lock, lock, sleep or child
    detail: str = ""
    timed: bool = False
    pid: int = 0  # of the child, if the call names one
    is_early: bool = False  # the peer is not known yet


_SLEEP = Block("sleep", timed=True)


def call_kinds(machine: str) -> dict[int, str]:
    if machine not in _MACHINES:
        return {}
    return {number: kind for kind, numbers in _CALLS.items() for number in numbers[_MACHINES.index(machine)]}


_KINDS = call_kinds(platform.machine())


class Blocks:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._folder = f"/proc/{memory.pid}"
        self._peers = Peers(memory.pid)

    def of(self, call: bytes, gil: range) -> Block | None:
        """`call` is the text of the thread's `syscall` file."""
        fields = call.split()
        kind = _KINDS.get(int(fields[0])) if len(fields) > 7 else None
        if kind is None:
            return None
        if kind == "sleep":
            return _SLEEP
        first, second, third, fourth, fifth = (int(field, 16) for field in fields[1:6])
        if kind == "futex":
            return None if first in gil else Block("lock", timed=bool(fourth))
        if kind in ("wait4", "waitid"):
            pid = _signed(first) if kind == "wait4" else _signed(second) * (first == _P_PID)
            return Block("child", pid=max(pid, 0))
        try:
            if kind == "transfer":
                return self._describe(first)
            if kind in ("flock", "fcntl"):
                is_lock = kind == "flock" or second in _WAITING_LOCKS
                return Block("file_lock", self._name(first)) if is_lock else None
            if kind == "select":
                return self._one_of(self._selected(first, (second, third, fourth)), bool(fifth))
            if kind == "epoll":
                # An event loop watches many, and may well be waiting for its timers alone.
                watched = _EPOLLED.findall(Path(f"{self._folder}/fdinfo/{first}").read_text())
                return self._one_of([int(watched[0])], _signed(fourth) >= 0) if len(watched) == 1 else None
            polled = self._memory.read(first, _POLLED.size * min(second, _MAX_DESCRIPTORS + 1))
            timed = _signed(third) >= 0 if kind == "poll" else bool(third)
            return self._one_of([fd for (fd,) in _POLLED.iter_unpack(polled) if fd >= 0], timed)
        except OSError:
            return None  # the descriptor has been closed

    def _selected(self, count: int, masks: tuple[int, ...]) -> list[int]:
        count, bits = min(count, _MAX_SELECTED), 0
        for mask in filter(None, masks):
            bits |= int.from_bytes(self._memory.read(mask, (count + 7) // 8), "little")
        return [fd for fd in range(count) if bits >> fd & 1]

    def _one_of(self, descriptors: list[int], timed: bool) -> Block | None:
        if not descriptors:
            return _SLEEP
        blocks = set(map(self._describe, descriptors)) if len(descriptors) <= _MAX_DESCRIPTORS else {None}
        block = blocks.pop()
        if block is None or any(other is None or other.kind != block.kind for other in blocks):
            return None
        return Block(block.kind, timed=timed) if blocks else block._replace(timed=timed)

    def _describe(self, fd: int) -> Block | None:
        """By the name alone: asking for a file's status would hang with a file system that hangs."""
        name = self._name(fd)
        if name.startswith("socket:"):
            peer = self._peers.of(fd, int(name[8:-1]))
            return Block("socket", peer or "", is_early=peer is None)
        if name.startswith("pipe:"):
            return Block("pipe")
        return Block("disk", name) if name.startswith("/") and not name.startswith(_NOT_ON_DISK) else None

    def _name(self, fd: int) -> str:
        return os.readlink(f"{self._folder}/fd/{fd}")


def _signed(argument: int) -> int:
    return (argument + 2**31) % 2**32 - 2**31

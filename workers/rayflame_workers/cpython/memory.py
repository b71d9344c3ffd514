"""Another process's memory.

Single reads go through `/proc/PID/mem`, which stays tied to the program that ran when it was opened.
Batches go through `process_vm_readv`, which is nearer to one instant but follows a reused pid:
a sample therefore starts with a single read.
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from .errors import Denied, Gone, ReadError, Unsupported

# An address and a size, packed as the kernel's `iovec`.
SPAN = struct.Struct("QQ")

_MAX_READ_BYTES = 1 << 24
_MAX_BATCH_SPANS = 1024
_MAX_BATCH_BYTES = 1 << 17
_read_batch = getattr(ctypes.CDLL(None), "process_vm_readv", None) if sys.platform == "linux" else None


class _Scratch(threading.local):
    """Where batches arrive. One for all processes stays in the CPU's cache."""

    def __init__(self) -> None:
        view = memoryview(bytearray(_MAX_BATCH_BYTES))
        self.buffer = view, SPAN.pack(ctypes.addressof(ctypes.c_char.from_buffer(view)), len(view))


_scratch = _Scratch()


@contextmanager
def proc_errors(pid: int) -> Iterator[None]:
    """Turns the failure to open a file under /proc/PID into its meaning."""
    try:
        yield
    except (FileNotFoundError, ProcessLookupError) as error:
        raise Gone(f"process {pid} has exited") from error
    except PermissionError as error:
        raise Denied(f"not allowed to read process {pid}: {error}") from error
    except OSError as error:
        raise ReadError(f"cannot read process {pid}: {error}") from error


class Memory:
    def __init__(self, pid: int, lent: int | None = None) -> None:
        """`lent` is a descriptor of `/proc/PID/mem` from someone with more rights. This takes it over."""
        self._fd = -1
        if sys.platform != "linux" or sys.maxsize < 1 << 32 or sys.byteorder != "little":
            raise Unsupported(f"reading another process needs 64-bit little-endian Linux, not {sys.platform}")
        self.pid = pid
        with proc_errors(pid):
            self._fd = os.open(f"/proc/{pid}/mem", os.O_RDONLY) if lent is None else lent
        self._read_batch = _read_batch if lent is None else None  # which checks our own rights each time

    def read(self, address: int, size: int) -> bytes:
        """Exactly `size` bytes."""
        if not 0 <= size <= _MAX_READ_BYTES:
            raise ReadError(f"implausible size {size} at {address:#x}")
        try:
            data = os.pread(self._fd, size, address)
        except (OSError, OverflowError) as error:
            raise ReadError(f"cannot read {size} bytes at {address:#x}: {error}") from None
        if len(data) == size:
            return data
        if data:
            raise ReadError(f"only {len(data)} of {size} bytes at {address:#x} are mapped")
        raise Gone(f"process {self.pid} has exited or started another program")

    def pointer(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def pointers(self, address: int, count: int) -> list[int]:
        return memoryview(self.read(address, 8 * count)).cast("Q").tolist()

    def gather_each(self, addresses: Iterable[int], sizes: Sequence[int]) -> bytes:
        try:
            spans = b"".join(map(SPAN.pack, addresses, sizes))
        except struct.error:
            raise ReadError("implausible address") from None
        return self.gather(spans, sum(sizes))

    def gather(self, spans: bytes, size: int) -> bytes:
        """The contents of packed spans, whose sizes add up to `size`."""
        count = len(spans) // SPAN.size
        if count > _MAX_BATCH_SPANS:
            head = spans[: _MAX_BATCH_SPANS * SPAN.size]
            data = self.gather(head, sum(memoryview(head).cast("Q")[1::2]))
            return data + self.gather(spans[len(head) :], size - len(data))
        view, view_span = _scratch.buffer
        if self._read_batch and self._read_batch(self.pid, view_span, 1, spans, count, 0) == size:
            return view[:size].tobytes()
        # Too large, forbidden by seccomp or partly unmapped. Single reads either work or say why not.
        return b"".join([self.read(*span) for span in SPAN.iter_unpack(spans)])

    def close(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)

    __del__ = close


def span(address: int, size: int) -> bytes:
    try:
        return SPAN.pack(address, size)
    except struct.error:
        raise ReadError(f"implausible span of {size} bytes at {address:#x}") from None


class Witness(NamedTuple):
    """The bytes from which something was worked out. Addresses get reused, so a cache entry needs one."""

    spans: bytes
    contents: bytes

    @classmethod
    def of(cls, address: int, contents: bytes) -> Witness:
        return cls(span(address, len(contents)), contents)

    def plus(self, other: Witness) -> Witness:
        return Witness(self.spans + other.spans, self.contents + other.contents)

    def holds(self, memory: Memory) -> bool:
        return holds(memory, *self)


def holds(memory: Memory, spans: bytes, contents: bytes) -> bool:
    try:
        return memory.gather(spans, len(contents)) == contents
    except ReadError:
        return False

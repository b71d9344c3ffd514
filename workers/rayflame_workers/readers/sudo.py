"""Borrows a closed process's memory through `sudo`. The agent itself keeps its ordinary rights."""

from __future__ import annotations

import socket
import subprocess
import sys
import tempfile

from rayflame_workers.cpython import Denied, Memory
from rayflame_workers.readers import sudo_opener

_ANSWER_SECONDS = 6.0  # within a lease, or a silent sudo would cost the round its other samples


class SudoFailed(Denied):
    """The message says why, as the end of a sentence."""


class Sudo:
    """One run of `sudo_opener`, from its first use until the agent ends. For one thread at a time."""

    def __init__(self) -> None:
        self._channel, self._far_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._channel.settimeout(_ANSWER_SECONDS)
        self._opener: subprocess.Popen[bytes] | None = None
        self._failure = ""  # kept, so that a refusal is in sudo's log only once

    def start(self) -> None:
        if self._opener is None and not self._failure:
            self._failure = self._start()
        if self._failure:
            raise SudoFailed(self._failure)

    def open(self, pid: int) -> Memory:
        self.start()
        try:
            self._channel.send(b"%d" % pid)
            answer, descriptors, _, _ = socket.recv_fds(self._channel, sudo_opener.MESSAGE_BYTES, 1)
        except OSError as error:
            self._failure = f"the program that sudo ran gave no answer ({error})"
            raise SudoFailed(self._failure) from None
        if not descriptors:
            raise SudoFailed(answer.decode(errors="replace") or "the program that sudo ran has ended")
        return Memory(pid, descriptors[0])

    def _start(self) -> str:
        """Why it failed, or nothing."""
        # Root takes nothing from the job's environment, and leaves no compiled files among the user's.
        command = ["sudo", "-n", sys.executable, "-I", "-S", "-B", sudo_opener.__file__]
        with tempfile.TemporaryFile() as log:
            try:
                with self._far_end:
                    # With a terminal, sudo would put a pseudo-terminal in the socket's place.
                    self._opener = subprocess.Popen(
                        command, stdin=self._far_end.fileno(), stdout=log, stderr=log, start_new_session=True
                    )
                if self._channel.recv(sudo_opener.MESSAGE_BYTES) == sudo_opener.READY:
                    return ""
            except FileNotFoundError:
                return "sudo is not installed on that node"
            except OSError as error:
                return f"sudo gave no answer ({error})"
            log.seek(0)
            return f"sudo said `{log.read().decode(errors='replace').strip().rpartition(chr(10))[2][:300]}`"

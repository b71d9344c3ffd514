"""All that `--sudo` runs as root. It stands alone, on the standard library.

Its standard input is a socket. For each pid that arrives, it sends back a read-only descriptor of that
process's memory, or the reason why not. It reads no memory itself, and ends when the socket closes.
"""

import os
import socket
from contextlib import ExitStack

READY = b"ready"
MESSAGE_BYTES = 1024
_RAY_CORE = b"/ray/_raylet."  # every worker and driver has this library loaded


def _serve(channel: socket.socket, user: int) -> None:
    channel.send(READY)
    while question := channel.recv(MESSAGE_BYTES):
        with ExitStack() as files:
            try:
                memory = _open_memory(int(question), user, files)
            except (OSError, ValueError) as error:
                channel.send(str(error).encode()[:MESSAGE_BYTES])
            else:
                socket.send_fds(channel, [READY], [memory])


def _open_memory(pid: int, user: int, files: ExitStack) -> int:
    # The open folder stays tied to one process, whereas its pid could be reused after the checks.
    folder = os.open(f"/proc/{pid}", os.O_RDONLY | os.O_DIRECTORY)
    files.callback(os.close, folder)
    try:
        memory = os.open("mem", os.O_RDONLY, dir_fd=folder)
    except PermissionError:
        raise ValueError("root is refused too, as it is in a container without SYS_PTRACE") from None
    files.callback(os.close, memory)
    # Checked after the opening, so that a change to a setuid program in between is seen.
    if {int(each) for each in _field(_read("status", folder), b"Uid")} != {user}:
        raise ValueError("it does not run as Ray's user")
    status, maps = _read("status", folder), _read("maps", folder)
    while _RAY_CORE not in maps:
        parent = int(_field(status, b"PPid")[0])
        if parent <= 1:
            raise ValueError("it is neither a Ray worker or driver nor a child of one")
        status, maps = _read(f"/proc/{parent}/status"), _read(f"/proc/{parent}/maps")
    return memory


def _read(path: str, folder: int | None = None) -> bytes:
    with open(os.open(path, os.O_RDONLY, dir_fd=folder), "rb") as file:
        return file.read()


def _field(status: bytes, name: bytes) -> list[bytes]:
    return status.partition(b"\n" + name + b":")[2].partition(b"\n")[0].split()


if __name__ == "__main__":
    _serve(socket.socket(fileno=0), int(os.environ["SUDO_UID"]))

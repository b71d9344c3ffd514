"""The address at the other end of another process's socket."""

from __future__ import annotations

import ipaddress
import os
import re
import time
from pathlib import Path

_TABLES = {b"TCP": "tcp", b"TCPv6": "tcp6", b"UDP": "udp", b"UDPv6": "udp6"}
# The kernel takes milliseconds to list its sockets, so all processes share a list, which is renewed rarely.
_SHARE_OF_A_CORE = 0.01
_MAX_TABLES = 16
_MAX_PEERS = 1024
_listed: dict[tuple[str, str], tuple[str, float]] = {}  # by network and protocol: the text, and its end


class Peers:
    def __init__(self, pid: int) -> None:
        self._folder = f"/proc/{pid}"
        self._known: dict[int, str] = {}  # by the socket's inode

    def of(self, fd: int, inode: int) -> str | None:
        """Empty for a socket that has no peer on a network. None if it must be asked for again later."""
        if inode not in self._known:
            protocol = os.getxattr(f"{self._folder}/fd/{fd}", "system.sockprotoname").rstrip(b"\0")
            peer = self._look_up(_TABLES[protocol], inode) if protocol in _TABLES else ""
            if peer is None:
                return None
            if len(self._known) >= _MAX_PEERS:
                self._known.clear()
            self._known[inode] = peer
        return self._known[inode]

    def _look_up(self, table: str, inode: int) -> str | None:
        key = os.readlink(f"{self._folder}/ns/net"), table
        text, kept_until = _listed.get(key, ("", 0.0))
        if (peer := find_peer(text, inode)) is not None or time.monotonic() < kept_until:
            return peer
        before = time.thread_time()
        text = Path(f"{self._folder}/net/{table}").read_text()
        if len(_listed) >= _MAX_TABLES:
            _listed.clear()
        _listed[key] = text, time.monotonic() + (time.thread_time() - before) / _SHARE_OF_A_CORE
        return find_peer(text, inode) or ""


def find_peer(table: str, inode: int) -> str | None:
    for found in re.finditer(f" {inode} ", table):
        fields = table[table.rfind("\n", 0, found.start()) + 1 : found.end()].split()
        if len(fields) == 10:
            return _address(fields[2])
    return None


def _address(text: str) -> str:
    """The kernel prints an address as 32-bit words in the machine's byte order."""
    words, _, digits = text.partition(":")
    host = ipaddress.ip_address(b"".join(bytes.fromhex(word)[::-1] for word in re.findall(".{8}", words)))
    host, port = getattr(host, "ipv4_mapped", None) or host, int(digits, 16)
    return "" if not port else f"[{host}]:{port}" if host.version == 6 else f"{host}:{port}"

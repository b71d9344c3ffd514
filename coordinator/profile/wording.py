"""Small pieces of the sentences that findings, dumps and summaries are made of."""

from __future__ import annotations

from coordinator.profile.model import ProfileData, Subtask, Vertex

_LONGEST_LABEL = 80


def harmless(text: str) -> str:
    """Escapes whatever could move the cursor, reorder text or fail to encode."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def capitalized(text: str) -> str:
    """Unlike `str.capitalize`, it keeps the case of the names that follow."""
    return text[0].upper() + text[1:]


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if 0 < seconds < 0.9995 else f"{seconds:,.1f} s"


def roughly(seconds: float) -> str:
    """For a forecast."""
    for unit, length in ("day", 86400), ("hour", 3600), ("minute", 60):
        if seconds >= 2 * length:
            return f"about {round(seconds / length):,} {unit}s"
    return f"about {max(seconds, 1):.0f} s"


def size(count: float) -> str:
    """Bytes, in the units of the page."""
    for unit, length in ("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10):
        if abs(count) >= length:
            return f"{count / length:.{0 if abs(count) >= 100 * length else 1}f} {unit}"
    return f"{count:.0f} B"


def subtask_name(vertex: Vertex, subtask: Subtask) -> str:
    """The label, with the index where the label alone does not tell the subtask from its peers."""
    label = subtask.label
    if len(label) > _LONGEST_LABEL:
        return f"{label[:_LONGEST_LABEL]}... #{subtask.index}"
    shared = any(peer.label == label and peer is not subtask for peer in vertex.subtasks)
    return f"{label} #{subtask.index}" if shared or label == vertex.name else label


def node_name(profile: ProfileData, node_id: str) -> str:
    node = profile.nodes.get(node_id)
    return f"{node_id[:8]} ({node.hostname})" if node and node.hostname else node_id[:8]

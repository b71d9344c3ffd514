"""The summary's lines on GPUs, and its figure for a vertex's memory."""

from __future__ import annotations

from coordinator.profile.devices import Gpu, gpus_of
from coordinator.profile.model import ProfileData, Vertex
from coordinator.profile.wording import node_name, size

_MOST_GPUS = 8
_MOST_HOLDERS = 3
_MOST_SUBTASKS = 2000


def gpu_lines(profile: ProfileData) -> list[str]:
    """The least busy of those that someone holds come first."""
    gpus = [(node_id, gpu) for node_id, own in profile.derived(gpus_of).items() for gpu in own]
    gpus.sort(key=lambda each: (not each[1].holders, each[1].utilisation or 0.0))
    lines = [
        f"  GPU {gpu.device} of {node_name(profile, key)}: {_state(gpu)}" for key, gpu in gpus[:_MOST_GPUS]
    ]
    if len(gpus) > _MOST_GPUS:
        lines.append(f"  and {len(gpus) - _MOST_GPUS:,} more, on the page")
    return ["GPUs", *lines] if lines else []


def _state(gpu: Gpu) -> str:
    load = "load unknown" if gpu.utilisation is None else f"{gpu.utilisation:.0%} busy"
    memory = (
        f"{size(gpu.memory_peak or 0)} of {size(gpu.memory_total)}" if gpu.memory_total else "memory unknown"
    )
    holders = ", ".join(gpu.holders[:_MOST_HOLDERS]) + " and more" * (len(gpu.holders) > _MOST_HOLDERS)
    return f"{load}, {memory}{f', held by {holders}' * bool(holders)}"


def peak_memory(vertex: Vertex) -> str:
    """Of its largest subtask. Among very many, those with the most calls and threads stand for all."""
    subtasks = sorted(vertex.subtasks, key=lambda each: -len(each.tracks))[:_MOST_SUBTASKS]
    peak = max((memory.peak for each in subtasks if (memory := each.memory)), default=0)
    return f"{'>= ' * (len(vertex.subtasks) > _MOST_SUBTASKS)}{size(peak)}" if peak else ""

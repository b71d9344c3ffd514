"""Whether a node can be sampled, and if not, what to do."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from rayflame_workers.attribution.process import REMARKS, Abilities, Process
from rayflame_workers.readers import permission
from rayflame_workers.readers.inside import InsideReader


class Diagnosis(NamedTuple):
    ok: bool
    outside: int = 0  # executors, by how they can be read
    inside: int = 0
    unreadable: int = 0
    advice: tuple[str, ...] = ()
    needs_setting: bool = False
    needs_package: bool = False  # which the setting imports


def diagnose(processes: Sequence[Process], abilities: Abilities) -> Diagnosis:
    executors = [process for process in processes if process.root is process]
    inside = sum(isinstance(process.reader, InsideReader) for process in executors)
    outside = sum(process.reader is not None for process in executors) - inside
    failing = [each for each in executors if each.problem and each.problem.cause not in REMARKS]
    # A worker that has no job yet has no hook yet either, and nothing to sample.
    blocking = [each for each in failing if each.executor.busy or each.executor.actor_id]
    advice = {each.problem.cause: each.problem.message for each in [*executors, *blocking] if each.problem}
    if not executors:
        scope = permission.observe(os.getpid()).ptrace_scope
        if fault := abilities.reader_fault or abilities.layout_fault:
            advice["self"] = f"Jobs here need `coordinator.runtime_env()`: {fault}."
        elif scope:
            advice["yama"] = (
                f"kernel.yama.ptrace_scope is {scope}, so jobs here may need `coordinator.runtime_env()`."
            )
    unreadable = sum(each.reader is None for each in failing)
    return Diagnosis(not blocking, outside, inside, unreadable, tuple(advice.values()))

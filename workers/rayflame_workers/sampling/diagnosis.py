"""Whether a node can be sampled, and if not, what to do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rayflame_workers.attribution.process import REMARKS, Abilities, Process
from rayflame_workers.readers.inside import InsideReader
from rayflame_workers.readers.permission import Observed
from rayflame_workers.readers.sudo import SudoFailed


class Diagnosis(NamedTuple):
    ok: bool
    outside: int = 0  # executors, by how they can be read
    inside: int = 0
    unreadable: int = 0
    advice: tuple[str, ...] = ()
    needs_setting: bool = False
    needs_package: bool = False  # which the setting imports


def diagnose(processes: Sequence[Process], abilities: Abilities, node: Observed) -> Diagnosis:
    executors = [process for process in processes if process.root is process]
    inside = sum(isinstance(process.reader, InsideReader) for process in executors)
    outside = sum(process.reader is not None for process in executors) - inside
    failing = [each for each in executors if each.problem and each.problem.cause not in REMARKS]
    unreadable = sum(each.reader is None for each in failing)
    # A worker that has no job yet has no hook yet either, and nothing to sample.
    working = [each for each in executors if each.executor.busy or each.executor.actor_id]
    blocking = [each for each in failing if each in working or each.executor.is_driver]
    remarked = [each for each in executors if each not in failing]
    advice = {
        (each.problem.cause, each in blocking and each.executor.is_driver): each.problem.message
        for each in [*remarked, *blocking]
        if each.problem
    }

    fault = abilities.reader_fault or abilities.layout_fault
    is_shut = bool(fault or node.is_closed) and not (node.has_setting and node.has_package)
    # With no work to try it on, the verdict is on the next job.
    warning = _warning(abilities, node) if is_shut and not working else ""
    return Diagnosis(
        not (blocking or warning),
        outside,
        inside,
        unreadable,
        (*filter(None, [warning]), *advice.values()),
        needs_setting=is_shut and not node.has_setting,
        needs_package=is_shut and not node.has_package,
    )


def _warning(abilities: Abilities, node: Observed) -> str:
    fault = abilities.reader_fault or abilities.layout_fault
    if abilities.sudo and node.sudo_would_help and not fault:
        try:
            abilities.sudo.start()
        except SudoFailed as error:
            return f"`--sudo` does not work here: {error}."
        return ""
    cause = fault or f"kernel.yama.ptrace_scope is {node.ptrace_scope}"
    return f"Only jobs that have the worker hook can be sampled here: {cause}."

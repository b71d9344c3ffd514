"""What becomes a vertex and a subtask. docs/vertices.md has the same rules as a table."""

from __future__ import annotations

from typing import NamedTuple

from rayflame_workers.protocol import Selection, Work
from rayflame_workers.ray_private import names
from rayflame_workers.ray_private.records import ActorRecord, WorkerRecord, actor_of, job_of
from rayflame_workers.readers.calls import Call


class Name(NamedTuple):
    vertex: str
    kind: str
    origin: str
    label: str


class Hints(NamedTuple):
    """What Train and Tune show only inside the worker."""

    training_function: str = ""
    rank: int | None = None
    directory: str = ""  # the name of the working directory


def library_name(actor: ActorRecord, hints: Hints = Hints()) -> Name | None:  # noqa: B008 (immutable)
    """For an actor of one of Ray's libraries, where all threads and calls serve one purpose."""
    if serve := names.SERVE_REPLICA.fullmatch(actor.class_name):
        return Name(serve[2], "serve", serve[1], f"{serve[2]}#{actor.name.rpartition('#')[2]}")
    if data := names.DATA_ACTOR.fullmatch(actor.class_name):
        return Name(data[1], "data", "", actor.class_name)
    if actor.class_name == names.TRAIN_WORKER:
        label = actor.class_name if hints.rank is None else f"rank {hints.rank}"
        return Name(hints.training_function or actor.class_name, "train", "", label)
    if actor.class_name == names.TUNE_TRIAL:
        trial = names.TRIAL_FOLDER.match(hints.directory)
        vertex = actor.repr_name or actor.class_name
        return Name(vertex, "tune", "", trial[0] if trial else vertex)
    return None


def actor_label(actor: ActorRecord) -> str:
    return actor.repr_name or actor.name or actor.class_name


def call_name(function: str, task_name: str, actor: ActorRecord | None) -> Name:
    """`function` may be the full dotted name or its end."""
    short = function.rpartition(".")[2]
    if actor:
        return Name(f"{actor.class_name}.{short}", "actor", "", actor_label(actor))
    if short == names.DATA_TASK:
        return Name(task_name, "data", "", task_name)
    is_default = task_name in ("", short, function) or function.endswith(f".{task_name}")
    return Name(short, "task", function, short if is_default else task_name)


def name_work(
    executor: WorkerRecord, actor: ActorRecord | None, hints: Hints, call: Call | None, otherwise: str
) -> Work:
    """`otherwise` is the kind of work without a call: background, ray or unattributed."""
    name = library_name(actor, hints) if actor else None
    if name is None and call:
        name = call_name(call.function, call.name, actor)
    elif executor.is_driver:
        name = Name("(driver)", "driver", "", f"driver (pid {executor.pid})")
    elif name is None:
        vertex = f"{actor.class_name} ({otherwise})" if actor and otherwise != "ray" else f"({otherwise})"
        name = Name(vertex, otherwise, "", actor_label(actor) if actor else f"worker (pid {executor.pid})")
    actor_id = actor.actor_id if actor else None
    where = (actor_id, executor.worker_id, executor.pid)
    if call is None:
        return Work(job_of(actor_id or executor.job_id), *name, *where)
    return Work(job_of(call.task_id), *name, *where, call.task_id, call.attempt, call.name)


def may_run(selection: Selection, executor: WorkerRecord) -> bool:
    """Whether an executor is worth reading. A free worker can become any actor at any moment."""
    if selection.worker_id:
        return selection.worker_id == executor.worker_id
    has_job = executor.job_id.strip("f") != ""
    if selection.job_id and has_job and selection.job_id != executor.job_id:
        return False
    if executor.is_driver:
        return not (selection.task_ids or selection.actor_id) and selection.vertex in (None, "(driver)")
    if selection.actor_id and executor.actor_id:
        return selection.actor_id == executor.actor_id
    if selection.task_ids and executor.actor_id:
        return any(actor_of(task_id) == executor.actor_id for task_id in selection.task_ids)
    return True


def is_selected(selection: Selection, work: Work) -> bool:
    # Ray's records know a stage of a compiled graph only by the call that it runs in.
    recorded = work.task_name if work.task_name.endswith(names.GRAPH_CALL) else None
    return (
        selection.job_id in (None, work.job_id)
        and selection.vertex in (None, work.vertex, work.origin, recorded)
        and selection.actor_id in (None, work.actor_id)
        and selection.worker_id in (None, work.worker_id)
        and (selection.attempt is None or work.attempt in (None, selection.attempt))
        and (not selection.task_ids or work.task_id in selection.task_ids)
    )

"""The tasks that run or wait. The GCS is asked first, and the workers for what it lacks. These calls block.

Every list is bounded, and whatever a bound or a silent node hides is counted or named.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from coordinator.profile.wording import counted
from rayflame_workers.ray_private.cluster import Cluster
from rayflame_workers.ray_private.records import JobRecord, TaskRecord, actor_of, job_of
from rayflame_workers.ray_private.scheduling import Occupant

UNNAMED = "(unnamed)"  # the function of a task that a worker runs, and of which no record was found

_MOST_RUNNING = 10_000
_MOST_PENDING = 5000
_MOST_PAGES = 4
_MOST_NODES = 256
_MOST_RUNNERS = 500
_MOST_CALLERS = 100
_MOST_CALLS = 5000  # of all callers together; a caller cannot submit while it lists them


@dataclass
class Unfinished:
    tasks: dict[str, TaskRecord] = field(default_factory=dict)  # by id
    unlisted: Counter[str] = field(default_factory=Counter)  # how many more are RUNNING, and PENDING
    # In these states, tasks of these names may be among the unlisted. None stands for any name.
    cut: set[tuple[str, str | None]] = field(default_factory=set)
    gaps: list[str] = field(default_factory=list)  # sentences about what nobody could tell

    def is_exact(self, state: str, name: str) -> bool:
        return (state, name) not in self.cut and (state, None) not in self.cut

    def count(self, state: str) -> int:
        return self.unlisted[state] + sum(task.state == state for task in self.tasks.values())


def read_unfinished(
    cluster: Cluster, job_id: str | None, jobs: Mapping[str, JobRecord], with_running: bool = True
) -> Unfinished:
    found = Unfinished()
    # Each state is asked for apart, so that no number of finished or pending tasks hides a running one.
    has_gaps = _read_events(cluster, found, job_id, jobs, "PENDING")
    if with_running or has_gaps:
        has_gaps |= _read_events(cluster, found, job_id, jobs, "RUNNING")
    if has_gaps:
        ask_workers(cluster, found, job_id)
    return found


def read_running(cluster: Cluster, ask_all: bool) -> dict[str | None, TaskRecord]:
    """By worker. `ask_all` also finds those that are too new for Ray's records, or have none."""
    found = Unfinished()
    if _read_events(cluster, found, None, {}, "RUNNING") or ask_all:
        ask_workers(cluster, found, None)
    return {task.worker_id: task for task in found.tasks.values() if task.worker_id}


def _is_left_over(task: TaskRecord, jobs: Mapping[str, JobRecord]) -> bool:
    """Ray takes a while to fail an ended job's tasks. Its detached actors may go on calling new ones."""
    job = jobs.get(job_of(task.task_id))
    return bool(job and job.ended is not None and (task.submitted or 0) <= job.ended)


def _read_events(
    cluster: Cluster, found: Unfinished, job_id: str | None, jobs: Mapping[str, JobRecord], state: str
) -> bool:
    """When a page is full, the next leaves out the names that filled it, so that they hide no others."""
    most = _MOST_RUNNING if state == "RUNNING" else _MOST_PENDING
    crowds: set[str] = set()
    ended_jobs: set[str] = set()
    listed: dict[tuple[str, int], TaskRecord] = {}
    total = 0
    for _ in range(_MOST_PAGES):
        page = cluster.unfinished_tasks(most, job_id, state == "RUNNING", crowds, ended_jobs)
        is_cut = page.total > len(page.tasks)
        live = [task for task in page.tasks if not _is_left_over(task, jobs)]
        listed |= {task[:2]: task for task in live}
        if not crowds:
            total = page.total - (len(page.tasks) - len(live))
        if not is_cut:
            break
        if len(live) < len(page.tasks):
            ended_jobs |= {job_of(task.task_id) for task in page.tasks if _is_left_over(task, jobs)}
            continue
        names = Counter(task.name for task in live)
        if not (common := {name for name, count in names.items() if count >= most // 10}):
            break
        crowds |= common
    found.tasks |= {task.task_id: task for _, task in sorted(listed.items())}
    if total > len(listed):
        found.unlisted[state] = total - len(listed)
        found.cut |= {(state, None)} if is_cut else {(state, name) for name in crowds}
    return page.has_gaps


def ask_workers(cluster: Cluster, found: Unfinished, job_id: str | None) -> None:
    """Adds what the workers run and what they have called. Only a task's caller knows its name."""
    occupants = [each for each in _read_occupants(cluster, found) if job_id in (None, each.worker.job_id)]
    recorded = {task.worker_id for task in found.tasks.values() if task.state == "RUNNING"}
    busy = [each.worker for each in occupants if each.worker.busy and each.worker.worker_id not in recorded]
    runners = busy[:_MOST_RUNNERS]
    accounts = cluster.accounts(runners, 0)
    running = {
        task_id: worker
        for worker, account in zip(runners, accounts, strict=True)
        for task_id in (account.running if account else ())
    }
    if unheard := len(busy) - sum(account is not None for account in accounts):
        found.gaps.append(f"What {counted(unheard, 'busy worker')} run is not known.")
        found.cut.add(("RUNNING", None))

    events_total = found.count("RUNNING") + found.count("PENDING")
    are_all_named = _ask_callers(cluster, found, occupants)
    for task_id, worker in running.items():
        # A task that no caller lists has finished meanwhile, unless a caller's list was cut.
        if task_id in found.tasks or not are_all_named:
            task = found.tasks.get(task_id) or TaskRecord(task_id, 0, "RUNNING", UNNAMED)
            found.tasks[task_id] = task._replace(
                state="RUNNING", node_id=worker.node_id, worker_id=worker.worker_id, pid=worker.pid
            )
    total = max(events_total, sum(each.unfinished for each in occupants))
    unlisted = 0 if are_all_named else max(total - len(found.tasks) - found.unlisted["RUNNING"], 0)
    found.unlisted["PENDING"] = unlisted
    if unlisted:
        found.cut.add(("PENDING", None))


def _read_occupants(cluster: Cluster, found: Unfinished) -> list[Occupant]:
    # The head comes first, since drivers run there.
    nodes = sorted((node for node in cluster.nodes().values() if node.alive), key=lambda n: not n.is_head)
    answers = [each for each in cluster.occupants(nodes[:_MOST_NODES]).values() if each is not None]
    if len(answers) < len(nodes):
        found.gaps.append(
            f"Ray's task records have gaps, and only {len(answers):,} of {counted(len(nodes), 'node')} "
            "told what they run."
        )
        found.cut |= {("RUNNING", None), ("PENDING", None)}
    return [occupant for answer in answers for occupant in answer]


def _ask_callers(cluster: Cluster, found: Unfinished, occupants: list[Occupant]) -> bool:
    """Says whether that has named every unfinished task."""
    callers = sorted((each for each in occupants if each.unfinished), key=lambda each: -each.unfinished)
    asked = callers[:_MOST_CALLERS]
    # Most callers have few, so the one with the most gets a list of its own size.
    accounts = cluster.accounts([each.worker for each in asked[:1]], _MOST_CALLS)
    accounts += cluster.accounts([each.worker for each in asked[1:]], _MOST_CALLS // max(len(asked) - 1, 1))
    for account in filter(None, accounts):
        for task in account.called:
            if task.has_ended:
                found.tasks.pop(task.task_id, None)
            else:
                # A plain task is only sent to a worker that is free to run it.
                runs = task.stage == "sent" and not actor_of(task.task_id)
                found.tasks.setdefault(task.task_id, task._replace(state="RUNNING") if runs else task)
    return not found.gaps and len(asked) == len(callers) and all(each and each.is_whole for each in accounts)

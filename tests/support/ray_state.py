"""A cluster's state as plain records, which answers as `ray_private.cluster.Cluster` does."""

from collections import Counter
from itertools import count

from coordinator.head.pending.look import read_names, take_look
from coordinator.head.pending.reasons import explain
from rayflame_workers.ray_private.records import (
    ActorRecord,
    JobRecord,
    Needs,
    NodeRecord,
    TaskRecord,
    WorkerRecord,
    job_of,
    shape_of,
)
from rayflame_workers.ray_private.scheduling import (
    Account,
    Autoscaler,
    Capacity,
    GroupRecord,
    Occupant,
    Room,
    TaskPage,
)

JOB = "01000000"
THEN = 1000.0  # when all work was asked for


def in_group(group_id, **wants):
    return {f"{name}_group_{group_id}": amount for name, amount in (wants | {"bundle": 0.001}).items()}


class RayState:
    """Nodes are `n0`, `n1` and so on. The driver is on the first, and has called every task."""

    def __init__(self, *nodes):
        self.totals = {f"n{number}": dict(total) for number, total in enumerate(nodes or [{"CPU": 4}])}
        self.labels = {}
        self.job_table = {JOB: JobRecord(JOB, True, "python job.py")}
        self.task_table, self.actor_table, self.group_table, self.workers = {}, {}, {}, {}
        self.runs = {}  # worker id -> task id
        self.forgotten = set()  # tasks that the GCS has dropped
        self.unrecorded = set()  # tasks that have their events off
        self.orphans = set()  # tasks whose caller has died
        self.silent = set()  # nodes
        self.autoscaler = Autoscaler()
        self.asked = Counter()
        self._numbers = count(1)

    def submit(self, function, wants, number=1, job=JOB, stage="placing", actor_id=None, name="", **needs):
        ids = [f"{next(self._numbers):016x}{actor_id or 'f' * 24 + job}" for _ in range(number)]
        needed = Needs(shape_of(wants), **needs)
        for each in ids:
            self.task_table[each] = TaskRecord(
                each, 0, "PENDING", function, name or function, submitted=THEN, stage=stage, needs=needed
            )
        return ids

    def run(self, function, holds, node="n0", job=JOB, calls=0):
        """`calls` is how many unfinished tasks it has called."""
        [task_id] = self.submit(function, {}, job=job)
        worker_id = self._occupy(node, holds, job, None, True)
        self.runs[worker_id] = task_id
        self.workers[worker_id] = self.workers[worker_id]._replace(unfinished=calls)
        task = self.task_table[task_id]
        self.task_table[task_id] = task._replace(
            state="RUNNING", stage="sent", node_id=node, worker_id=worker_id
        )
        return task_id

    def add_actor(self, class_name, holds, node="n0", busy=False, job=JOB, **fields):
        """With `node` None, it waits for one."""
        actor_id = f"{next(self._numbers):024x}{job}"
        if node:
            worker_id = self._occupy(node, holds, job, actor_id, busy)
            record = ActorRecord(actor_id, class_name, node_id=node, worker_id=worker_id)
        else:
            record = ActorRecord(actor_id, class_name, "PENDING_CREATION", needs=Needs(shape_of(holds)))
            task_id = "f" * 16 + actor_id
            self.task_table[task_id] = TaskRecord(
                task_id, 0, "PENDING", f"{class_name}.__init__", submitted=THEN, stage="placing"
            )
        self.actor_table[actor_id] = record._replace(**fields)
        return actor_id

    def add_group(self, bundles, nodes=None, strategy="PACK", name=""):
        group_id = f"{next(self._numbers):028x}{JOB}"
        needs = tuple(Needs(shape_of(bundle)) for bundle in bundles)
        places = tuple(nodes or [None] * len(bundles))
        self.group_table[group_id] = GroupRecord(
            group_id, JOB, name, bool(nodes), strategy, needs, places, THEN
        )
        for bundle, node in zip(bundles, nodes or (), strict=False):
            for key, amount in (in_group(group_id, **bundle) | {f"bundle_group_{group_id}": 1000}).items():
                self.totals[node][key] = self.totals[node].get(key, 0) + amount
        return group_id

    def serve_a_call(self, actor_id):
        worker_id = self.actor_table[actor_id].worker_id
        self.workers[worker_id] = self.workers[worker_id]._replace(
            executed=self.workers[worker_id].executed + 1
        )

    def _occupy(self, node, holds, job, actor_id, busy):
        number = next(self._numbers)
        worker = WorkerRecord(f"w{number}", node, number, job, False, "", actor_id, busy)
        self.workers[worker.worker_id] = Occupant(worker, shape_of(holds), 1)
        return worker.worker_id

    # What follows is the interface of `Cluster`.

    def jobs(self):
        return self.job_table

    def nodes(self):
        return {key: NodeRecord(key, key, "", "", key == "n0", True) for key in self.totals}

    def actors(self, state="ALIVE"):
        return [actor for actor in self.actor_table.values() if actor.state == state]

    def actor(self, actor_id):
        return self.actor_table.get(actor_id)

    def groups(self):
        return list(self.group_table.values())

    def tasks(self, limit, job_id=None, state=None):
        found = [
            t for t in self.task_table.values() if t.state == state and job_id in (None, job_of(t.task_id))
        ]
        return found[::-1][:limit], len(found)

    def unfinished_tasks(self, limit, job_id, running, not_named=(), not_of_jobs=()):
        self.asked["pages"] += 1
        hidden = self.forgotten | self.unrecorded
        found = [
            task
            for task in self.tasks(None, job_id, "RUNNING" if running else "PENDING")[0]
            if not (task.task_id in hidden or task.name in not_named or job_of(task.task_id) in not_of_jobs)
        ]
        return TaskPage(found[:limit], len(found), bool(self.forgotten))

    def capacity(self):
        free = {node: Counter(total) for node, total in self.totals.items()}
        for each in self.workers.values():
            free[each.worker.node_id].subtract(dict(each.holds))
        for group in self.groups():
            for bundle, node in zip(group.bundles, group.node_ids, strict=True):
                free.get(node, Counter()).subtract(dict(bundle.shape))
        rooms = {key: Room(total, +free[key], self.labels.get(key, {})) for key, total in self.totals.items()}
        queued = {task.needs.shape for task in self._called() if task.stage == "placing"}
        queued |= {actor.needs.shape for actor in self.actors("PENDING_CREATION")}
        return Capacity(rooms, frozenset(queued), self.autoscaler)

    def occupants(self, nodes):
        self.asked["nodes"] += len(nodes)
        found = {node.node_id: [] for node in nodes}
        driver = WorkerRecord("driver", "n0", 1, JOB, True, "", busy=False)
        for each in [Occupant(driver, unfinished=len(self._called())), *self.workers.values()]:
            found.get(each.worker.node_id, []).append(each)
        return {key: None if key in self.silent else answer for key, answer in found.items()}

    def accounts(self, workers, limit):
        return [self._account(worker, limit) for worker in workers]

    def _called(self):
        return [
            task for task in self.task_table.values() if not (task.has_ended or task.task_id in self.orphans)
        ]

    def _account(self, worker, limit):
        if not worker.is_driver:
            return Account([self.runs[worker.worker_id]] if worker.worker_id in self.runs else [], [])
        called = [
            TaskRecord(
                task.task_id, 0, "PENDING", task.function, task.name, stage=task.stage, needs=task.needs
            )
            for task in reversed(self._called())
        ]
        return Account([], called[:limit], len(called) <= limit)


def pending_in(state, between=None, job_id=None, age=60):
    """What two looks give, when `between` has happened to the state between them."""
    before = take_look(state, job_id)
    if between:
        between()
    look = take_look(state, job_id)
    return explain(look, read_names(state, look), before, THEN + age)

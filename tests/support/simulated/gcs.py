"""A GCS and raylets that hold records, and answer in Ray's own wire format."""

from typing import NamedTuple

from ray.core.generated import common_pb2 as common
from ray.core.generated import gcs_pb2 as tables
from ray.core.generated import gcs_service_pb2 as service
from ray.core.generated import node_manager_pb2 as raylet

# The CPU time of a real GCS, as `python -m benchmarks.scale gcs` has measured it.
CALL_SECONDS = 230e-6
SECONDS_PER_STORED_TASK = 6.3e-6
SECONDS_PER_LISTED_TASK = 10.3e-6


class _Event(NamedTuple):
    job_id: bytes
    state: str
    name: str
    reply: bytes  # a reply with this event alone. Replies add up when they are joined


def task_event(task_id, name, *, attempt=0, node_id="", worker_id="", pid=0, error=None, **times):
    """`times` are epoch seconds, by Ray's name of the state. `error` is a code and a message."""
    binary = bytes.fromhex(task_id)
    event = tables.TaskEvents(task_id=binary, attempt_number=attempt, job_id=binary[-4:])
    info, update = event.task_info, event.state_updates
    info.name = info.func_or_class_name = name
    info.task_id = info.parent_task_id = binary
    info.job_id, info.required_resources["CPU"] = binary[-4:], 1
    info.runtime_env_info.serialized_runtime_env = "{}"
    update.node_id, update.worker_id, update.worker_pid = (
        bytes.fromhex(node_id),
        bytes.fromhex(worker_id),
        pid,
    )
    log = f"/tmp/ray/session_2000-01-01_00-00-00_000000_1/logs/worker-{worker_id}-{task_id[-8:]}-{pid}"
    update.task_log_info.stdout_file, update.task_log_info.stderr_file = f"{log}.out", f"{log}.err"
    first = min(times.values())
    earlier = ("PENDING_ARGS_AVAIL", "PENDING_NODE_ASSIGNMENT", "SUBMITTED_TO_WORKER") if worker_id else ()
    for state, moment in (dict.fromkeys(earlier, first) | times).items():
        update.state_ts_ns[common.TaskStatus.Value(state)] = round(moment * 1e9)
    steps = ("task:deserialize_arguments", "task:execute", "task:store_outputs", f"task::{name}")
    for step in steps if "FINISHED" in times else steps[:1]:
        event.profile_events.events.add(event_name=step, start_time=round(first * 1e9), extra_data="{}")
    if error:
        update.error_info.error_type, update.error_info.error_message = error
    return event


class Gcs:
    def __init__(self):
        self.nodes, self.jobs, self.actors, self.workers = {}, {}, {}, {}  # Ray's messages, by hex id
        self.node_stats = lambda address: raylet.GetNodeStatsReply()
        self.values = {}
        self._events = {}  # by task id and attempt

    def add_node(self, node_id, port, host="127.0.0.1"):
        self.nodes[node_id] = tables.GcsNodeInfo(
            node_id=bytes.fromhex(node_id),
            node_manager_hostname=f"host-{node_id[:8]}",
            node_manager_address=host,
            node_manager_port=port,
            is_head_node=not self.nodes,
        )

    def add_job(self, job_id):
        self.jobs[job_id] = tables.JobTableData(job_id=bytes.fromhex(job_id))

    def record(self, event):
        state = common.TaskStatus.Name(max(event.state_updates.state_ts_ns))
        reply = service.GetTaskEventsReply(events_by_task=[event]).SerializeToString()
        stored = _Event(event.job_id, state, event.task_info.name, reply)
        self._events.setdefault(event.task_id, {})[event.attempt_number] = stored

    def answer(self, method, request, address=""):
        """The reply, and the seconds that it takes. What is not simulated gets an empty one."""
        if method == "GetTaskEvents":
            return self._task_events(service.GetTaskEventsRequest.FromString(request))
        if method == "GetNodeStats":
            return self.node_stats(address).SerializeToString(), CALL_SECONDS
        if not (handler := getattr(self, method, None)):
            return b"", CALL_SECONDS
        reply = handler(getattr(service, f"{method}Request").FromString(request))
        return reply.SerializeToString(), CALL_SECONDS

    def InternalKVGet(self, request):
        return service.InternalKVGetReply(value=self.values.get((request.namespace, request.key), b""))

    def InternalKVPut(self, request):
        self.values[request.namespace, request.key] = request.value
        return service.InternalKVPutReply()

    def GetAllNodeInfo(self, _):
        return service.GetAllNodeInfoReply(node_info_list=self.nodes.values())

    def GetAllJobInfo(self, _):
        return service.GetAllJobInfoReply(job_info_list=self.jobs.values())

    def GetActorInfo(self, request):
        return service.GetActorInfoReply(actor_table_data=self.actors.get(request.actor_id.hex()))

    def GetAllActorInfo(self, request):
        wanted = request.filters
        found = [
            each
            for each in self.actors.values()
            if not wanted.HasField("state") or each.state == wanted.state
        ]
        return service.GetAllActorInfoReply(actor_table_data=found)

    def GetWorkerInfo(self, request):
        return service.GetWorkerInfoReply(worker_table_data=self.workers.get(request.worker_id.hex()))

    def GetAllWorkerInfo(self, request):
        found = [each for each in self.workers.values() if each.is_alive or not request.filters.is_alive]
        return service.GetAllWorkerInfoReply(worker_table_data=found)

    def _task_events(self, request):
        filters = request.filters
        if filters.task_filters:
            stored = list(self._events.get(filters.task_filters[0].task_id, {}).values())
        else:
            stored = [event for attempts in self._events.values() for event in attempts.values()]
        found = stored
        for position, rules, value_of in (
            (0, filters.job_filters, lambda rule: rule.job_id),
            (1, filters.state_filters, lambda rule: rule.state),
            (2, filters.task_name_filters, lambda rule: rule.task_name),
        ):
            for rule in rules:
                value, is_equal = value_of(rule), rule.predicate == service.EQUAL
                found = [each for each in found if (each[position] == value) == is_equal]
        listed = found[: -request.limit - 1 : -1]
        cut = len(found) - len(listed)
        counts = service.GetTaskEventsReply(
            num_truncated=cut, num_status_task_events_dropped=cut, num_total_stored=len(stored) or 1
        )
        seconds = CALL_SECONDS + len(stored) * SECONDS_PER_STORED_TASK + len(listed) * SECONDS_PER_LISTED_TASK
        return b"".join([*(each.reply for each in listed), counts.SerializeToString()]), seconds

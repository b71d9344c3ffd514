"""Blocking reads of the cluster's state, straight from the GCS and the raylets: no dashboard is needed."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import grpc
from ray._private.grpc_utils import init_grpc_channel
from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray.core.generated import (
    autoscaler_pb2,
    autoscaler_pb2_grpc,
    core_worker_pb2,
    core_worker_pb2_grpc,
    gcs_service_pb2,
    gcs_service_pb2_grpc,
    node_manager_pb2,
    node_manager_pb2_grpc,
)

from rayflame_workers.protocol import NAMESPACE
from rayflame_workers.ray_private import records, scheduling
from rayflame_workers.ray_private.records import (
    ActorRecord,
    JobRecord,
    NodeRecord,
    TaskRecord,
    WorkerRecord,
    job_of,
)
from rayflame_workers.ray_private.scheduling import Account, Capacity, GroupRecord, Occupant, TaskPage
from rayflame_workers.ray_private.stock import Monitor, Stock, monitor_of
from rayflame_workers.ray_private.wire import in_pieces

GCS_TIMEOUT_SECONDS = 5.0
# A raylet answers only when all its workers have, so one frozen worker makes it wait for ever.
NODE_TIMEOUT_SECONDS = 1.0
_GET_TASK_EVENTS = "/ray.rpc.TaskInfoGcsService/GetTaskEvents"
_CHANNEL_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", 2**29)]


class NoAnswer(Exception):
    """The GCS or a raylet did not answer."""


def _ask(method: Any, request: Any, timeout: float = GCS_TIMEOUT_SECONDS) -> Any:
    try:
        return method(request, timeout=timeout)
    except grpc.RpcError as error:
        raise NoAnswer(f"Ray did not answer a {type(request).__name__}: {error.details()}") from None


def _executors(reply: Any, node_id: str) -> list[WorkerRecord]:
    stats = filter(records.is_python_executor, reply.core_workers_stats)
    return [records.live_worker_record(each, node_id) for each in stats]


def _account_call(channel: Any, worker: WorkerRecord, limit: int) -> tuple[Any, Any]:
    request = core_worker_pb2.GetCoreWorkerStatsRequest(
        intended_worker_id=bytes.fromhex(worker.worker_id), include_task_info=True, limit=limit
    )
    return core_worker_pb2_grpc.CoreWorkerServiceStub(channel).GetCoreWorkerStats, request


class Cluster:
    def __init__(self, gcs_address: str) -> None:
        channel = init_grpc_channel(gcs_address, _CHANNEL_OPTIONS)
        self._tasks = gcs_service_pb2_grpc.TaskInfoGcsServiceStub(channel)
        self._task_bytes = channel.unary_unary(
            _GET_TASK_EVENTS, gcs_service_pb2.GetTaskEventsRequest.SerializeToString
        )
        self._actors = gcs_service_pb2_grpc.ActorInfoGcsServiceStub(channel)
        self._workers = gcs_service_pb2_grpc.WorkerInfoGcsServiceStub(channel)
        self._nodes = gcs_service_pb2_grpc.NodeInfoGcsServiceStub(channel)
        self._jobs = gcs_service_pb2_grpc.JobInfoGcsServiceStub(channel)
        self._groups = gcs_service_pb2_grpc.PlacementGroupInfoGcsServiceStub(channel)
        self._store = gcs_service_pb2_grpc.InternalKVGcsServiceStub(channel)
        self._autoscaler = autoscaler_pb2_grpc.AutoscalerStateServiceStub(channel)
        self._raylets: dict[str, Any] = {}

    def attempts(self, task_id: str) -> list[TaskRecord]:
        """Oldest first. Events reach the GCS up to a second late."""
        request = gcs_service_pb2.GetTaskEventsRequest(limit=1000)
        request.filters.task_filters.add(task_id=bytes.fromhex(task_id))
        return sorted(self._task_records(request)[0], key=lambda record: record.attempt)

    def tasks(
        self,
        limit: int,
        *,
        job_id: str | None = None,
        state: str | None = None,
        not_in: Iterable[str] = (),
        among: Container[str] | None = None,
        name: str | None = None,
    ) -> tuple[list[TaskRecord], int]:
        """The newest `limit` matching attempts (of those, the ones `among` ids), and how many match."""
        request = gcs_service_pb2.GetTaskEventsRequest(limit=limit)
        request.filters.exclude_driver = True
        if job_id:
            request.filters.job_filters.add(job_id=bytes.fromhex(job_id))
        if state:
            request.filters.state_filters.add(state=state)
        if name:
            request.filters.task_name_filters.add(task_name=name)
        for other in not_in:
            request.filters.state_filters.add(state=other, predicate="NOT_EQUAL")
        found, total = self._task_records(request, among)
        if job_id and total > limit > 1:
            # Ray cuts one job's list in no order, but the list of all jobs from its old end.
            request.filters.ClearField("job_filters")
            newest = [
                each for each in self._task_records(request, among)[0] if job_of(each.task_id) == job_id
            ]
            found = list({each[:2]: each for each in newest + found}.values())[:limit]
        return found, total

    def task_times(self, limit: int, job_id: str | None) -> tuple[list[TaskRecord], int]:
        """As `tasks`, in any state, but with only the times of those that run or have finished."""
        request = gcs_service_pb2.GetTaskEventsRequest(limit=limit)
        request.filters.exclude_driver = True
        if job_id:
            request.filters.job_filters.add(job_id=bytes.fromhex(job_id))
        return self._task_records(request, read=records.timed_task_record)

    def unfinished_tasks(
        self,
        limit: int,
        job_id: str | None,
        running: bool,
        not_named: Iterable[str] = (),
        not_of_jobs: Iterable[str] = (),
    ) -> TaskPage:
        """The attempts that run, or else those that have not started."""
        request = gcs_service_pb2.GetTaskEventsRequest(limit=limit)
        filters = request.filters
        filters.exclude_driver = True
        if job_id:
            filters.job_filters.add(job_id=bytes.fromhex(job_id))
        for state in ("RUNNING",) if running else ("RUNNING", "FINISHED", "FAILED"):
            filters.state_filters.add(state=state, predicate="EQUAL" if running else "NOT_EQUAL")
        for name in not_named:
            filters.task_name_filters.add(task_name=name, predicate="NOT_EQUAL")
        for other in not_of_jobs:
            filters.job_filters.add(job_id=bytes.fromhex(other), predicate="NOT_EQUAL")
        return scheduling.task_page(_ask(self._tasks.GetTaskEvents, request))

    def _task_records(
        self,
        request: Any,
        among: Container[str] | None = None,
        read: Callable[[Any], TaskRecord] = records.task_record,
    ) -> tuple[list[TaskRecord], int]:
        found: list[TaskRecord] = []
        total = 0
        for piece in in_pieces(_ask(self._task_bytes, request)):
            reply = gcs_service_pb2.GetTaskEventsReply.FromString(piece)
            events = reply.events_by_task
            found += [read(each) for each in events if among is None or each.task_id.hex() in among]
            total += len(events) + reply.num_truncated
        return found, total

    def actor(self, actor_id: str) -> ActorRecord | None:
        request = gcs_service_pb2.GetActorInfoRequest(actor_id=bytes.fromhex(actor_id))
        reply = _ask(self._actors.GetActorInfo, request)
        return records.actor_record(reply.actor_table_data) if reply.HasField("actor_table_data") else None

    def actors(self, state: str | None = "ALIVE") -> list[ActorRecord]:
        filters = {"state": state} if state else {}
        request = gcs_service_pb2.GetAllActorInfoRequest(filters=filters, show_dead_jobs=True)
        reply = _ask(self._actors.GetAllActorInfo, request)
        return [records.actor_record(data) for data in reply.actor_table_data]

    def worker(self, worker_id: str) -> WorkerRecord | None:
        request = gcs_service_pb2.GetWorkerInfoRequest(worker_id=bytes.fromhex(worker_id))
        reply = _ask(self._workers.GetWorkerInfo, request)
        return records.worker_record(reply.worker_table_data) if reply.HasField("worker_table_data") else None

    def workers(self, with_dead: bool = False) -> list[WorkerRecord]:
        """The live workers and drivers, without their actor ids."""
        request = gcs_service_pb2.GetAllWorkerInfoRequest(filters={} if with_dead else {"is_alive": True})
        table = _ask(self._workers.GetAllWorkerInfo, request).worker_table_data
        return [records.worker_record(data) for data in table if records.is_python_executor(data)]

    def nodes(self) -> dict[str, NodeRecord]:
        reply = _ask(self._nodes.GetAllNodeInfo, gcs_service_pb2.GetAllNodeInfoRequest())
        nodes = {node.node_id: node for node in map(records.node_record, reply.node_info_list)}
        for node in nodes.values():
            if not node.alive:
                self._raylets.pop(node.node_id, None)
        return nodes

    def jobs(self) -> dict[str, JobRecord]:
        request = gcs_service_pb2.GetAllJobInfoRequest(
            skip_submission_job_info_field=True, skip_is_running_tasks_field=True
        )
        jobs = _ask(self._jobs.GetAllJobInfo, request).job_info_list
        return {job.job_id: job for job in map(records.job_record, jobs)}

    def groups(self) -> list[GroupRecord]:
        """The placement groups that have not been removed."""
        reply = _ask(self._groups.GetAllPlacementGroup, gcs_service_pb2.GetAllPlacementGroupRequest())
        return scheduling.group_records(reply.placement_group_table_data)

    def capacity(self) -> Capacity:
        status = _ask(self._autoscaler.GetClusterStatus, autoscaler_pb2.GetClusterStatusRequest())
        request = gcs_service_pb2.InternalKVGetRequest(key=DEBUG_AUTOSCALING_STATUS.encode())
        return scheduling.capacity(status, _ask(self._store.InternalKVGet, request).value)

    def recall(self, key: str) -> bytes:
        """From the profiler's part of the GCS's own store. Empty if there is no such key."""
        request = gcs_service_pb2.InternalKVGetRequest(namespace=NAMESPACE.encode(), key=key.encode())
        return bytes(_ask(self._store.InternalKVGet, request).value)

    def remember(self, key: str, value: bytes) -> None:
        request = gcs_service_pb2.InternalKVPutRequest(
            namespace=NAMESPACE.encode(), key=key.encode(), value=value, overwrite=True
        )
        _ask(self._store.InternalKVPut, request)

    def executors(self, nodes: Sequence[NodeRecord]) -> dict[str, list[WorkerRecord] | None]:
        """What each raylet runs right now, asked side by side. None for a raylet that gave no answer."""
        return {key: reply and _executors(reply, key) for key, reply in self._node_stats(nodes).items()}

    def occupants(self, nodes: Sequence[NodeRecord]) -> dict[str, list[Occupant] | None]:
        """As `executors`, in any language, and with what each holds and awaits."""
        replies = self._node_stats(nodes)
        return {key: reply and scheduling.occupants(reply, key) for key, reply in replies.items()}

    def _node_stats(self, nodes: Sequence[NodeRecord]) -> dict[str, Any]:
        request = node_manager_pb2.GetNodeStatsRequest()
        calls = {
            node.node_id: self._raylet(node).GetNodeStats.future(request, timeout=NODE_TIMEOUT_SECONDS)
            for node in nodes
        }
        return {key: None if call.exception() else call.result() for key, call in calls.items()}

    def executors_of(self, node: NodeRecord) -> tuple[list[WorkerRecord], Stock]:
        """As `executors`, without the thread that asking side by side takes."""
        request = node_manager_pb2.GetNodeStatsRequest()
        reply = _ask(self._raylet(node).GetNodeStats, request, NODE_TIMEOUT_SECONDS)
        return _executors(reply, node.node_id), Stock(reply)

    def memory_monitor(self, node: NodeRecord) -> Monitor:
        """For the caller's own node only."""
        request = node_manager_pb2.GetSystemConfigRequest()
        return monitor_of(
            _ask(self._raylet(node).GetSystemConfig, request, NODE_TIMEOUT_SECONDS).system_config
        )

    def _raylet(self, node: NodeRecord) -> Any:
        if node.node_id not in self._raylets:
            channel = init_grpc_channel(node.address, _CHANNEL_OPTIONS)
            self._raylets[node.node_id] = node_manager_pb2_grpc.NodeManagerServiceStub(channel)
        return self._raylets[node.node_id]

    def running_tasks(self, worker: WorkerRecord) -> list[str]:
        """Asks the worker itself, which answers at once and without the GIL. Empty if it does not."""
        with init_grpc_channel(worker.address, _CHANNEL_OPTIONS) as channel:
            try:
                reply = _ask(*_account_call(channel, worker, 0), timeout=NODE_TIMEOUT_SECONDS)
            except NoAnswer:
                return []
        return scheduling.account(reply).running

    def accounts(self, workers: Sequence[WorkerRecord], limit: int) -> list[Account | None]:
        """What each worker runs, and up to `limit` of the tasks that it has called. None for no answer."""
        with ExitStack() as channels:
            calls = []
            for worker in workers:
                channel = channels.enter_context(init_grpc_channel(worker.address, _CHANNEL_OPTIONS))
                method, request = _account_call(channel, worker, limit)
                calls.append(method.future(request, timeout=NODE_TIMEOUT_SECONDS))
            return [None if call.exception() else scheduling.account(call.result()) for call in calls]

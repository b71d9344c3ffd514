"""rayflame: a distributed profiler for Ray. The names here are the whole public API; see docs/python.md."""

from coordinator.client.api import dump, profile_cluster, profile_executor, profile_task, record
from coordinator.client.hook_env import runtime_env
from coordinator.client.recording import Recording
from coordinator.client.service import Service, start, stop
from coordinator.client.watching import Incident, incidents, look_back, unwatch, watch
from coordinator.findings import Finding
from coordinator.profile.model import Attempt, Subtask, Usage, Vertex
from coordinator.report.dump import Dump
from coordinator.report.profile import Profile, load
from coordinator.request.errors import ProfilerError, TargetNotFound
from coordinator.request.messages import ProfileCluster, ProfileExecutor, ProfileTask
from rayflame_workers import __version__
from rayflame_workers.protocol import Problem

__all__ = [
    "Attempt",
    "Dump",
    "Finding",
    "Incident",
    "Problem",
    "Profile",
    "ProfileCluster",
    "ProfileExecutor",
    "ProfileTask",
    "ProfilerError",
    "Recording",
    "Service",
    "Subtask",
    "TargetNotFound",
    "Usage",
    "Vertex",
    "__version__",
    "dump",
    "incidents",
    "load",
    "look_back",
    "profile_cluster",
    "profile_executor",
    "profile_task",
    "record",
    "runtime_env",
    "start",
    "stop",
    "unwatch",
    "watch",
]

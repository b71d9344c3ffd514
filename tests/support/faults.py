"""Finding the profiler's own processes, to break them or to see that they are gone."""

import psutil
import ray
from ray.core.generated.gcs_service_pb2 import KillActorViaGcsRequest

from rayflame_workers.protocol import NAMESPACE
from rayflame_workers.ray_private.cluster import Cluster


def state():
    return Cluster(ray.get_runtime_context().gcs_address)


def own_actors(class_name):
    return [each for each in state().actors() if (each.namespace, each.class_name) == (NAMESPACE, class_name)]


def own_process(class_name, node_id=None):
    (actor,) = [each for each in own_actors(class_name) if node_id in (None, each.node_id)]
    return psutil.Process(actor.pid)


def kill_actor(actor_id):
    """Unlike `ray.kill`, it needs no handle."""
    request = KillActorViaGcsRequest(actor_id=bytes.fromhex(actor_id), force_kill=True, no_restart=True)
    state()._actors.KillActorViaGcs(request)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def drain(node_id, reason):
    """Asks as the autoscaler does. Says whether the node agreed."""
    gcs = ray._private.worker.global_worker.gcs_client
    codes = {"idle": 1, "preempted": 2}
    return gcs.drain_node(node_id, codes[reason], "a test", 0 if reason == "idle" else 1)[0]

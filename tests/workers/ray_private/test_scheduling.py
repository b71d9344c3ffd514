"""Both of Ray's autoscalers, read from messages of the installed Ray."""

import json

from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

from rayflame_workers.ray_private.scheduling import Autoscaler, capacity


def status(node_type="", **autoscaling):
    nodes = [
        {
            "node_id": b"\x01",
            "status": "RUNNING",
            "ray_node_type_name": node_type,
            "total_resources": {"CPU": 2},
        },
        {"node_id": b"\x02", "status": "DEAD", "total_resources": {"GPU": 8}},
    ]
    return GetClusterStatusReply(cluster_resource_state={"node_states": nodes}, autoscaling_state=autoscaling)


def first(**report):
    return json.dumps({"autoscaler_report": report}).encode()


def test_a_cluster_that_cannot_grow_has_no_autoscaler_and_no_dead_nodes():
    for report in (b"", first(active_nodes={"node_" + "a" * 56: 1})):
        found = capacity(status(), report)
        assert (found.autoscaler, [room.total for room in found.rooms.values()]) == (
            Autoscaler(),
            [{"CPU": 2}],
        )


def test_the_first_autoscaler():
    report = first(
        active_nodes={"head": 1}, pending_nodes=[["ip", "cpu", "setting-up"]], pending_launches={"cpu": 2}
    )
    assert capacity(status(), report).autoscaler == Autoscaler(True, coming=3)


def test_the_second_autoscaler():
    reply = status(
        "head",
        pending_instances=[{"instance_id": "i"}],
        pending_instance_requests=[{"count": 2}],
        failed_instance_requests=[{"count": 1}],
        infeasible_resource_requests=[{"resources_bundle": {"GPU": 1}}],
        infeasible_gang_resource_requests=[{"requests": [{"resources_bundle": {"CPU": 64}}]}],
    )
    assert capacity(reply, b"").autoscaler == Autoscaler(True, 3, True, {(("GPU", 1),), (("CPU", 64),)})

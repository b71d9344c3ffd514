"""Asks every node's agent whether it can sample there."""

from __future__ import annotations

import asyncio
from typing import Any

from coordinator.head.rounds.agents import AgentFailed
from coordinator.head.rounds.workshop import Workshop
from coordinator.head.targets.finder import ask_ray
from rayflame_workers.protocol import Selection
from rayflame_workers.ray_private.records import NodeRecord
from rayflame_workers.sampling.diagnosis import Diagnosis

_ANSWER_SECONDS = 25.0  # within what Ray's dashboard lets a reply take


async def examine(shop: Workshop) -> dict[str, Any]:
    nodes = [node for node in (await ask_ray(shop.cluster.nodes)).values() if node.alive]
    return {"nodes": await asyncio.gather(*(_examine_node(shop, node) for node in nodes))}


async def _examine_node(shop: Workshop, node: NodeRecord) -> dict[str, Any]:
    async def ask() -> Diagnosis:
        async with shop.agents.use(node, Selection()) as link:
            return await link.diagnose()

    try:
        diagnosis = await asyncio.wait_for(ask(), _ANSWER_SECONDS)
    except (AgentFailed, asyncio.TimeoutError) as error:
        reason = str(error) or "no answer in time"
        diagnosis = Diagnosis(
            False, advice=(f"Its agent failed: {reason}. See the node's load and worker logs.",)
        )
    return {"node_id": node.node_id, "hostname": node.hostname, **diagnosis._asdict()}

"""Asks every node's agent whether it can sample there."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any

from coordinator.head.rounds.agents import AgentFailed
from coordinator.head.rounds.workshop import Workshop
from coordinator.head.targets.finder import ask_ray
from rayflame_workers import __version__
from rayflame_workers.protocol import Selection
from rayflame_workers.ray_private.records import NodeRecord
from rayflame_workers.readers.permission import SETTING
from rayflame_workers.sampling.diagnosis import Diagnosis

_ANSWER_SECONDS = 25.0  # within what Ray's dashboard lets a reply take


async def examine(shop: Workshop, sudo: bool) -> dict[str, Any]:
    nodes = [node for node in (await ask_ray(shop.cluster.nodes)).values() if node.alive]
    found = await asyncio.gather(*(_examine_node(shop, node, Selection(sudo=sudo)) for node in nodes))
    return {
        "nodes": [
            {"node_id": node.node_id, "hostname": node.hostname, **diagnosis._asdict()}
            for node, diagnosis in zip(nodes, found, strict=True)
        ],
        "fix": fix_for(found),
    }


def fix_for(diagnoses: Sequence[Diagnosis]) -> str | None:
    """The line that opens the cluster, if it is run on each node before `ray start`."""
    steps = []
    if any(each.needs_package for each in diagnoses):
        steps.append(f"pip install --no-deps ./rayflame-{__version__}-py3-none-any.whl")
    if steps or any(each.needs_setting for each in diagnoses):
        steps.append(f"export {SETTING}")
    return " && ".join(steps) or None


async def _examine_node(shop: Workshop, node: NodeRecord, selection: Selection) -> Diagnosis:
    async def ask() -> Diagnosis:
        async with shop.agents.use(node, selection) as link:
            return await link.diagnose()

    try:
        return await asyncio.wait_for(ask(), _ANSWER_SECONDS)
    except (AgentFailed, asyncio.TimeoutError) as error:
        reason = str(error) or "no answer in time"
        return Diagnosis(False, advice=(f"Its agent failed: {reason}. See the node's load and worker logs.",))

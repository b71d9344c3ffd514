"""What sudo opens lives in an agent, so that agent must serve one request and end with it."""

import asyncio
import time
from types import SimpleNamespace

from coordinator.head.rounds.agents import AgentPool
from coordinator.head.rounds.attention import Attention
from rayflame_workers.protocol import Selection

NODE = SimpleNamespace(node_id="node")


class Link:
    is_killed = False

    def __init__(self, node):
        pass

    async def ready(self, selection):
        pass

    def kill(self):
        self.is_killed = True


def test_a_request_with_sudo_shares_no_agent_and_leaves_none():
    async def scene():
        pool = AgentPool(time.monotonic, Attention(time.monotonic), Link)
        async with (
            pool.use(NODE, Selection()) as before,
            pool.use(NODE, Selection(sudo=True)) as first,
            pool.use(NODE, Selection(sudo=True)) as second,
            pool.use(NODE, Selection()) as during,
        ):
            assert during is before
            assert len({before, first, second}) == 3
        assert [each.link.is_killed for each in (before, first, second)] == [False, True, True]

    asyncio.run(scene())

"""The state of each node in a round, under any order of events."""

import random

from coordinator.head.rounds.nodes import HEALTHY_SECONDS, TRIES, Do, Gap, Nodes

LOST = Gap("agent_lost", "it died")


def test_any_order_of_events_keeps_the_invariants_and_ends():
    for seed in range(300):
        rng, nodes, now = random.Random(seed), Nodes(), 0.0
        wanted, held, streaming, told = set(), set(), set(), set()
        opens, closes = sorted(rng.sample(range(60), 2))
        for step in range(60):
            now += rng.choice([0.1, 1, 25])
            key = rng.choice("abc")
            events = [("want", [key], now), ("tick", now), ("widen",)]
            if key in wanted:
                events += [("agent_ready", key, now), ("fail", key, LOST)]
                events += [("batch", key, rng.random() < 0.5, final, now) for final in (False, True)]
            name, *arguments = {opens: ("open", now), closes: ("close", seed % 2)}.get(step) or rng.choice(
                events
            )
            if name == "want" and step < closes:
                wanted.add(key)
            if name == "batch" and arguments[2]:
                streaming.discard(key)
            for do, node in getattr(nodes, name)(*arguments):
                assert (node in held) == (do is not Do.START)
                if do is Do.START:
                    assert step < closes
                    held.add(node)
                elif do is Do.SAMPLE:
                    assert opens <= step < closes and node not in streaming
                    streaming.add(node)
                    told.discard(node)
                elif do is Do.FINISH:
                    assert node in streaming - told
                    told.add(node)
                else:
                    held.remove(node)
                    streaming.discard(node)
            nodes.check()
            assert nodes.held == len(held)
        assert held == streaming
        for key in held:
            nodes.batch(key, True, True, now)
        assert nodes.is_over and wanted == nodes.read | nodes.gaps.keys()


def test_only_failures_in_a_row_make_a_round_give_up_on_a_node():
    def tries(healthy_seconds):
        nodes, now = Nodes(), 0.0
        nodes.open(now)
        for count in range(10):
            if not nodes.want(["a"], now):
                return count
            nodes.agent_ready("a", now)
            now += healthy_seconds
            nodes.batch("a", True, False, now)
            nodes.fail("a", LOST)
        return None

    assert (tries(2), tries(HEALTHY_SECONDS + 1)) == (TRIES, None)

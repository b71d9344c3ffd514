"""Which resources, on which nodes, keep work from fitting. Free of I/O."""

from __future__ import annotations

from coordinator.head.pending import fit
from coordinator.head.pending.demands import Ask


def _needs_one_node(ask: Ask) -> bool:
    return len(ask.bundles) == 1 or ask.strategy == "STRICT_PACK"


def lacking(ask: Ask, spaces: list[fit.Amounts]) -> dict[str, float]:
    """The resources of which there is too little, with how much there is: on the best node, or on all."""
    found = {}
    for name, wanted in fit.whole_of(ask).items():
        amounts = [each.get(name, 0.0) for each in spaces] or [0.0]
        there = max(amounts) if _needs_one_node(ask) else sum(amounts)
        if there + fit.SLACK < wanted:
            found[name] = there
    return found


def short(ask: Ask, space: dict[str, dict[str, float]]) -> frozenset[tuple[str, str]]:
    """A group that may spread wants more of a resource on every node, if all together have too little."""
    overall = () if _needs_one_node(ask) else lacking(ask, list(space.values()))
    if overall:
        return frozenset((node_id, name) for node_id in space for name in overall)
    wanted = (
        fit.whole_of(ask).items() if _needs_one_node(ask) else {pair for b in ask.bundles for pair in b.shape}
    )
    return frozenset(
        (node_id, name)
        for node_id, amounts in space.items()
        for name, amount in wanted
        if amounts.get(name, 0.0) + fit.SLACK < amount or not _needs_one_node(ask)
    )


def terms(ask: Ask, is_short_in_sum: bool) -> str:
    """What limits the choice of nodes, beside the amounts."""
    terms = []
    if labels := sorted({f"{key}={value}" for each in ask.bundles for key, value in each.labels}):
        terms.append(f"It takes only nodes with the labels {', '.join(labels)}.")
    if ask.group_id:
        terms.append("It can use only what its placement group has reserved.")
    if len(ask.bundles) > 1 and (ask.strategy.startswith("STRICT") or not is_short_in_sum):
        rules = {"STRICT_PACK": "must share one node", "STRICT_SPREAD": "need a node each"}
        terms.append(
            f"Its {len(ask.bundles):,} bundles {rules.get(ask.strategy, 'must each fit on one node')}."
        )
    return " ".join(terms)

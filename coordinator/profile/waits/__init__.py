"""Who waits for whom: the critical path, the cycles, and the graph that shows both. See docs/waits.md."""

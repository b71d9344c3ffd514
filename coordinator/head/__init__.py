"""The coordinator actor, on the head node."""

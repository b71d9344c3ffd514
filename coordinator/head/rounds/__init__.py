"""Rounds in flight: the book of leases, the agents, the I/O around them, and outcomes."""

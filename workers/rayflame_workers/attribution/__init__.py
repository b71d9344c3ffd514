"""Ties threads and coroutines to Ray's attempts, and names the work."""

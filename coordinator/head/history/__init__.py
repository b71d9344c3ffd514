"""Profiles in flight, in memory and on disk."""

"""Flink's flame graph route."""

"""Decides what each thread and coroutine waits for. docs/reader.md has the rules as a table."""

from rayflame_workers.attribution.waits.check import check_waits
from rayflame_workers.attribution.waits.tracker import Waits

__all__ = ["Waits", "check_waits"]

"""The task that a thread is running, as Ray itself has it."""

from typing import NamedTuple


class Call(NamedTuple):
    task_id: str
    attempt: int | None  # an async actor does not keep it
    function: str  # module.qualname, or module.Class.method
    name: str  # as `.options(name=...)` set it

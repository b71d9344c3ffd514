"""An actor runs its part of a compiled graph in one call of Ray's own. This gives it the user's names."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from rayflame_workers.attribution.waits.links import place_of
from rayflame_workers.cpython import Code, ReadError, Thread
from rayflame_workers.ray_private import names, waiting
from rayflame_workers.readers.calls import Call
from rayflame_workers.readers.insight import Insight

_ATTEMPTS = 8  # a stage that spins may leave a frame during the read
_MAX_METHODS = 64


class Graphs:
    def __init__(self, insight: Insight) -> None:
        self._insight = insight
        self._renamed: dict[Call, Call] = {}

    def rename(self, thread: Thread, call: Call) -> Call:
        """An attempt has one vertex, so a stage with several methods goes by all of them."""
        if call not in self._renamed:
            loops = [code for code, _ in thread.stack.frames if place_of(code) == waiting.GRAPH_LOOP]
            for code in loops * _ATTEMPTS:
                with suppress(ReadError):
                    if methods := self._insight.witnessed(partial(self._methods, thread, code))[0]:
                        function = call.function.removesuffix(names.GRAPH_CALL) + methods
                        self._renamed[call] = call._replace(function=function)
                        break
        return self._renamed.get(call, call)

    def _methods(self, thread: Thread, loop: Code) -> str:
        steps = self._insight.frame(thread, loop)["tasks"].items(0, _MAX_METHODS)
        return "+".join(filter(None, dict.fromkeys(step["method_name"].text() for step in steps)))

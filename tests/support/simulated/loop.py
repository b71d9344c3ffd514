"""An event loop whose time passes only when nothing is left to do, and which runs no threads."""

import asyncio
import selectors


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, longest=10_000):
        self.longest = longest
        self.now = 0.0  # adding to it is a stall of the whole process
        self.merge_seconds = 0.0  # what a call takes in an executor other than the default one
        self._blocked = 0.0
        self._merger_is_free = 0.0
        super().__init__(_Selector(self))

    def time(self):
        return self.now

    def block(self, seconds):
        """Says that the call that runs in a thread has waited for so long."""
        self._blocked += seconds

    def run_in_executor(self, executor, function, *arguments):
        future, self._blocked = self.create_future(), 0.0
        try:
            settle, value = future.set_result, function(*arguments)
        except Exception as error:
            settle, value = future.set_exception, error
        done = self.now + self._blocked
        if executor:
            seconds = self.merge_seconds + self._blocked
            done = self._merger_is_free = max(self.now, self._merger_is_free) + seconds
        self.call_at(done, lambda: future.done() or settle(value))
        return future


class _Selector(selectors.SelectSelector):
    def __init__(self, loop):
        super().__init__()
        self._loop = loop

    def select(self, timeout=None):
        assert timeout is not None and self._loop.now < self._loop.longest, "The simulation waits for ever."
        self._loop.now += timeout + 1e-7
        return []

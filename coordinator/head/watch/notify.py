"""Posts incidents to a webhook. The URL is a secret, so neither it nor an error's text is repeated."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

import aiohttp

from coordinator.head.watch.incidents import Incident
from coordinator.profile.wording import counted, duration, harmless
from rayflame_workers.protocol import Problem

TIMEOUT_SECONDS = 5.0
RETRY_PAUSES = (2.0, 10.0, 30.0)
BURST, SECONDS_PER_POST = 5, 60.0
_MOST_WAITING = 5  # lines in one post
_LONGEST_LINE = 700
# Chat tools make mentions and links of these.
_AS_TEXT = str.maketrans({"<": "\u2039", ">": "\u203a", "@": "@\u200b", "]": "]\u200b", "&": "&\u200b"})

Post = Callable[[str, str], Awaitable[int]]


async def post_text(url: str, text: str) -> int:
    """Returns the status. A redirect is not followed, and the answer's body is not read."""
    async with (
        aiohttp.ClientSession(trust_env=True) as session,
        session.post(url, json={"text": text}, allow_redirects=False) as response,
    ):
        return response.status


class Notifier:
    def __init__(self, clock: Callable[[], float], post: Post = post_text) -> None:
        self.url = ""
        self.problem: Problem | None = None
        self._clock = clock
        self._post = post
        self._waiting: deque[str] = deque(maxlen=_MOST_WAITING)
        self._told = 0  # since the last post, with those that did not fit
        self._has_news = asyncio.Event()

    def tell(self, incident: Incident) -> None:
        if self.url:
            self._waiting.append(as_text(incident))
            self._told += 1
            self._has_news.set()

    async def run(self) -> None:
        """Past the rate limit, news waits and goes out as one post."""
        credit, counted_at = float(BURST), self._clock()
        while True:
            await self._has_news.wait()
            credit = min(credit + (self._clock() - counted_at) / SECONDS_PER_POST, BURST)
            await asyncio.sleep(max(1 - credit, 0) * SECONDS_PER_POST)
            credit, counted_at = max(credit - 1, 0), self._clock()
            self._has_news.clear()
            lines, left_out = list(self._waiting), self._told - len(self._waiting)
            self._waiting.clear()
            self._told = 0
            lines += [f"And {counted(left_out, 'earlier report')}: see `rayflame incidents`."] * (
                left_out > 0
            )
            await self._deliver("\n".join(lines))

    async def _deliver(self, text: str) -> None:
        for pause in (*RETRY_PAUSES, None):
            if not self.url:
                return
            try:
                status = await asyncio.wait_for(self._post(self.url, text), TIMEOUT_SECONDS)
                fault, may_pass = f"it answered with status {status}", status in (408, 429) or status >= 500
            except asyncio.TimeoutError:
                status, fault, may_pass = 0, f"it gave no answer in {TIMEOUT_SECONDS:g} s", True
            except Exception as error:
                status, fault, may_pass = 0, f"it cannot be reached ({type(error).__name__})", True
            message = f"The last post to `notify` failed: {fault}. Check the URL, and the head's way to it."
            self.problem = None if 200 <= status < 300 else Problem("not_notified", message)
            if not (self.problem and may_pass and pause):
                return
            await asyncio.sleep(pause)


def as_text(incident: Incident) -> str:
    what = f"{incident.kind} in job {incident.job_id}"
    if incident.ended:
        lasted = duration(incident.ended - incident.started)
        return f"rayflame: the {what} is over, after {lasted} ({incident.id})."
    message = harmless(incident.message)
    message = message if len(message) <= _LONGEST_LINE else f"{message[:_LONGEST_LINE]}..."
    return f"rayflame: {what} ({incident.id}). {message.translate(_AS_TEXT)}"

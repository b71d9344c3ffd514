"""Posts to a webhook: retries, the rate limit, and what they never hold."""

import asyncio

import pytest
from aiohttp import web

from coordinator.head.watch import notify
from coordinator.head.watch.incidents import Incident
from coordinator.head.watch.notify import BURST, Notifier, as_text
from tests.support.serving import serving
from tests.support.simulated.loop import VirtualLoop

SECRET = "T0K3N"


def incident(message="It stands."):
    return Incident("stall", "01000000", 1.0, message)


def deliver(answer, incidents=1, seconds=600):
    """Tells of one incident a second. Gives the times and texts of the posts, and the problem at the end."""
    loop, posts = VirtualLoop(), []

    async def post(url, text):
        posts.append((round(loop.now), text))
        return await answer(url, len(posts))

    async def main():
        notifier = Notifier(loop.time, post)
        notifier.url = f"https://chat.example.com/{SECRET}"
        running = asyncio.create_task(notifier.run())
        for number in range(incidents):
            notifier.tell(incident(f"Number {number}."))
            await asyncio.sleep(1)
        await asyncio.sleep(seconds)
        running.cancel()
        return notifier.problem

    try:
        return posts, loop.run_until_complete(main())
    finally:
        loop.close()


async def refuses(url, _):
    raise OSError(f"Cannot connect to {url}")


@pytest.mark.parametrize(
    ("answer", "times", "fault"),
    [
        (lambda *_: asyncio.sleep(0, 204), [0], None),
        (lambda _, number: asyncio.sleep(0, 503 if number < 3 else 200), [0, 2, 12], None),
        (lambda *_: asyncio.sleep(0, 404), [0], "status 404"),
        (lambda *_: asyncio.sleep(1000), [0, 7, 22, 57], "no answer in 5 s"),
        (refuses, [0, 2, 12, 42], "cannot be reached (OSError)"),
    ],
)
def test_retries_are_bounded_and_a_failure_is_told_without_the_url(answer, times, fault):
    posts, problem = deliver(answer)
    assert [at for at, _ in posts] == times
    assert (fault in problem.message and SECRET not in problem.message) if fault else problem is None


def test_a_flood_is_limited_and_what_does_not_fit_is_counted():
    posts, _ = deliver(lambda *_: asyncio.sleep(0, 200), incidents=100)
    assert [at for at, _ in posts] == [*range(BURST), 60, 120]
    lines = [line for _, text in posts for line in text.splitlines()]
    left_out = sum(int(line.split()[1]) for line in lines if line.startswith("And "))
    assert left_out + sum("Number" in line for line in lines) == 100 and "Number 99." in posts[-1][1]


def test_names_from_the_job_make_no_mention_link_or_new_line():
    text = as_text(incident("`<!channel> @everyone [x](http://a.example) &amp;\n\x1b[2J`" + "y" * 5000))
    assert not any(each in text for each in ("<", ">", "@everyone", "](", "&amp;", "\n", "\x1b"))
    assert "channel" in text and len(text) < 1000


def test_a_real_receiver_gets_json_and_a_redirect_is_not_followed():
    received = []

    async def receive(request):
        received.append((request.path, request.content_type, await request.json()))
        raise web.HTTPTemporaryRedirect("/elsewhere")

    app = web.Application()
    app.router.add_post("/{any}", receive)
    with serving(app) as port:
        assert asyncio.run(notify.post_text(f"http://127.0.0.1:{port}/hook", "é")) == 307
    assert received == [("/hook", "application/json", {"text": "é"})]

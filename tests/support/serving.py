"""An aiohttp application on loopback, in a thread of its own."""

import asyncio
import threading
from contextlib import contextmanager

from aiohttp import web


@contextmanager
def serving(app, tls=None):
    """Gives the port."""
    runner, loop = web.AppRunner(app, shutdown_timeout=0.1), asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def run(coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    try:
        run(runner.setup())
        run(web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start())
        yield runner.addresses[0][1]
    finally:
        run(runner.cleanup())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()

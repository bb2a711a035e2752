"""A task awaits a thread that takes a lock twice."""

import asyncio
import threading

cache_lock = threading.Lock()


def refresh():
    with cache_lock, cache_lock:
        pass


async def keep_alive():
    beats = 0
    while True:
        beats += 1
        await asyncio.sleep(0.1)


async def main():
    background = asyncio.ensure_future(keep_alive())
    await asyncio.get_running_loop().run_in_executor(None, refresh)
    background.cancel()


asyncio.run(main())

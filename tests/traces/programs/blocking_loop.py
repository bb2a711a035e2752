"""A coroutine sleeps without yielding to the event loop."""

import asyncio
import time


async def refresh():
    print("ready", flush=True)
    time.sleep(600)


def test_refreshes():
    asyncio.run(refresh())


if __name__ == "__main__":
    test_refreshes()

"""A task waits for an event that nobody sets."""

import asyncio


async def load(configured):
    await configured.wait()


async def tick():
    await asyncio.sleep(600)


async def main():
    ticker = asyncio.create_task(tick(), name="ticker")
    loader = asyncio.create_task(load(asyncio.Event()), name="config loader")
    print("ready", flush=True)
    await loader
    ticker.cancel()


asyncio.run(main())

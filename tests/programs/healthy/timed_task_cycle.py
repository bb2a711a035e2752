"""A timeout is round a task that takes a lock twice."""

import asyncio

from outside import SECONDS


async def main():
    lock = asyncio.Lock()

    async def twice():
        async with lock, lock:
            pass

    await asyncio.wait([asyncio.ensure_future(twice())], timeout=SECONDS)


asyncio.run(main())
print("finished")

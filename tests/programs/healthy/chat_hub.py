"""Many idle client tasks, while the main task works through its rounds."""

import asyncio

from outside import SECONDS


async def client(closing):
    await closing.wait()


async def main():
    closing = asyncio.Event()
    clients = [asyncio.create_task(client(closing)) for _ in range(8000)]
    for _round in range(int(SECONDS * 2)):
        await asyncio.sleep(0.5)
    closing.set()
    await asyncio.gather(*clients)


asyncio.run(main())
print("finished")

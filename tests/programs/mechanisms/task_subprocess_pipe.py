"""A task waits for a child without reading its output."""

import asyncio


async def export():
    child = await asyncio.create_subprocess_exec("seq", "10000000", stdout=asyncio.subprocess.PIPE)
    await child.wait()


asyncio.run(export())

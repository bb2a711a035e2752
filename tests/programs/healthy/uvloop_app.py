import asyncio

import uvloop
from outside import SECONDS


async def main():
    child = await asyncio.create_subprocess_exec("sh", "-c", f"for i in $(seq {int(SECONDS)}); do sleep 1; done")
    await child.wait()


uvloop.run(main())
print("finished")

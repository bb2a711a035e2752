"""asyncio.run turns Ctrl-C into a cancellation, which is the way to stop."""

import asyncio

from outside import signal_later


async def main():
    helper = await asyncio.create_subprocess_exec("head", "-c", "1000000", "/dev/zero", stdout=asyncio.subprocess.PIPE)
    signal_later("INT")
    try:
        await helper.wait()
    except asyncio.CancelledError:
        await helper.communicate()


asyncio.run(main())
print("finished")

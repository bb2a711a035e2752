"""Holds a maintenance lock until Ctrl-C, with a SIGINT handler of its own."""

import asyncio
import fcntl
import signal
import tempfile

from outside import signal_later


async def main():
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, stop.set)
    with tempfile.TemporaryFile() as lease:
        fcntl.flock(lease, fcntl.LOCK_EX)
        signal_later("INT")
        await stop.wait()


asyncio.run(main())
print("finished")

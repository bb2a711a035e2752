"""A task awaits an event that nobody sets, while another keeps changing its list and its counter."""

import asyncio


async def main():
    history, rounds = [], 0

    async def sample():
        nonlocal rounds
        while True:
            rounds += 1
            history.append(rounds)
            await asyncio.sleep(0.1)

    sampler = asyncio.ensure_future(sample())
    await asyncio.Event().wait()
    sampler.cancel()


asyncio.run(main())

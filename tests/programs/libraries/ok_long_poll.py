"""Long-poll for auction results, which are announced when each lot closes."""

import aiohttp
import anyio
from aiohttp import web


class Auction:
    def __init__(self, lots):
        self.closed = {lot: anyio.Event() for lot in lots}

    async def run_clock(self):
        for closed in self.closed.values():
            await anyio.sleep(7)
            closed.set()

    async def result(self, request):
        lot = request.match_info["lot"]
        await self.closed[lot].wait()
        return web.Response(text=f"{lot}: sold")


async def follow_lots(port, lots, results):
    async with results, aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session:
        for lot in lots:
            async with session.get(f"/lots/{lot}") as reply:
                await results.send(await reply.text())


async def hold_auction():
    auction = Auction(["clock", "vase"])
    app = web.Application()
    app.router.add_get("/lots/{lot}", auction.result)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    send, receive = anyio.create_memory_object_stream()
    async with anyio.create_task_group() as group, receive:
        group.start_soon(auction.run_clock)
        group.start_soon(follow_lots, runner.addresses[0][1], list(auction.closed), send)
        print([line async for line in receive])
    await runner.cleanup()


def main():
    anyio.run(hold_auction, backend_options={"use_uvloop": True})


if __name__ == "__main__":
    main()

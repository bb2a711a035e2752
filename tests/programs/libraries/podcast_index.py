"""Check every episode of a feed, then read the audio of those that exist."""

import asyncio

import aiohttp
from aiohttp import web


async def serve_episode(request):
    return web.Response(body=bytes(8_000_000), content_type="audio/mpeg")


async def start_server():
    app = web.Application()
    app.router.add_get("/episodes/{number}", serve_episode)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return runner


class Indexer:
    def __init__(self, session):
        self.session = session
        self.found = []
        self.history = []

    async def locate_episode(self, number):
        reply = await self.session.get(f"/episodes/{number}")
        if reply.status == 200:
            self.found.append(reply)

    async def build(self, count):
        for number in range(count):
            await self.locate_episode(number)
        return [len(await reply.read()) for reply in self.found]

    async def chart_progress(self):
        while True:
            self.history = [*self.history[-30:], len(self.found)]
            await asyncio.sleep(1)


async def main():
    runner = await start_server()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    connector = aiohttp.TCPConnector(limit=4)
    async with aiohttp.ClientSession(url, connector=connector, timeout=aiohttp.ClientTimeout(total=None)) as session:
        indexer = Indexer(session)
        chart = asyncio.create_task(indexer.chart_progress())
        print(await indexer.build(10))
        chart.cancel()
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main())

"""A line-based chat gateway on uvloop, with feature flags that threads can read too."""

import asyncio
import threading
import time

import uvloop


class Flags:
    def __init__(self, loop):
        self.loop = loop
        self.known = {}

    async def fetch(self, name):
        await asyncio.sleep(0.01)
        return name.startswith("beta")

    def is_enabled(self, name):
        if name not in self.known:
            self.known[name] = asyncio.run_coroutine_threadsafe(self.fetch(name), self.loop).result()
        return self.known[name]


class Gateway:
    def __init__(self, flags):
        self.flags = flags
        self.allowance = 0

    def render(self, line):
        if line.startswith(b"/shout") and self.flags.is_enabled("beta-shout"):
            return line.upper()
        return line

    async def serve_member(self, reader, writer):
        async for line in reader:
            writer.write(self.render(line))
            await writer.drain()

    def refill_allowance(self):
        while True:
            self.allowance = min(self.allowance + 10, 100)
            time.sleep(1)


async def converse():
    gateway = Gateway(Flags(asyncio.get_running_loop()))
    threading.Thread(target=gateway.refill_allowance, daemon=True).start()
    server = await asyncio.start_server(gateway.serve_member, "127.0.0.1", 0)
    reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
    for line in (b"hello\n", b"/shout goodbye\n"):
        writer.write(line)
        print((await reader.readline()).decode(), end="", flush=True)
    writer.close()


def main():
    uvloop.run(converse())


if __name__ == "__main__":
    main()

"""Two tasks await each other."""

import asyncio

tasks = {}


async def after(other):
    await tasks[other]


async def main():
    tasks["schema"] = asyncio.create_task(after("tables"), name="schema")
    tasks["tables"] = asyncio.create_task(after("schema"), name="tables")
    print("ready", flush=True)
    await tasks["schema"]


asyncio.run(main())

"""Run a submission and grade what it printed."""

import asyncio
import sys

SUBMISSION = "for n in range(200_000): print(n, n * n)"


class Grader:
    def __init__(self):
        self.waited = 0

    async def track_wait(self):
        while True:
            await asyncio.sleep(0.5)
            self.waited += 0.5

    async def run_submission(self, code):
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-c", code, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE
        )
        status = await process.wait()
        return status, await process.stdout.read()

    async def grade(self, code):
        status, output = await self.run_submission(code)
        return "pass" if status == 0 and output.startswith(b"0 0") else "fail"


async def main():
    grader = Grader()
    tracker = asyncio.create_task(grader.track_wait())
    print(await asyncio.gather(grader.grade("print(0, 0)"), grader.grade(SUBMISSION)))
    tracker.cancel()


if __name__ == "__main__":
    asyncio.run(main())

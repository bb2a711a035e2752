"""Slow is not stuck. `--on-stall kill` ends a job at any stall, so these must never even look like one."""

import sys

import pytest

from tests.support import run_under_hangdiag, write_program

PRELUDE = "import asyncio, os, queue, signal, socket, subprocess, sys, threading, time\n"
PROGRESSING = {
    "a loop that only watches the clock": """
end = time.monotonic() + 6
while time.monotonic() < end:
    pass
""",
    "a counter in an attribute": """
class Job:
    done = 0
    def run(self):
        while self.done < 30:
            time.sleep(0.2)
            self.done += 1
Job().run()
""",
    "a counter in a global": """
left = 30
while left:
    time.sleep(0.2)
    left -= 1
""",
    "a counter that only a helper names": """
class Job:
    done = 0
    def step(self):
        self.done += 1
        return self.done < 30
job = Job()
while job.step():
    time.sleep(0.2)
""",
    "a queue that drains, with no variable for the item": """
items = queue.Queue()
for item in [1] * 30 + [None]:
    items.put(item)
while items.get():
    time.sleep(0.2)
""",
    "a delayed call that is nearly due": """
async def main():
    ready = asyncio.Event()
    asyncio.get_running_loop().call_later(6, ready.set)
    await ready.wait()
asyncio.run(main())
""",
    "a child's sleep that is nearly over": "subprocess.run(['sleep', '7'])",
    "one long native call": """
import hashlib
began = time.process_time()
hashlib.pbkdf2_hmac("sha256", b"", b"", 100_000)
hashlib.pbkdf2_hmac("sha256", b"", b"", int(100_000 * 4 / (time.process_time() - began)))
""",
    "a sleep that is nearly over": "time.sleep(5)",
    "equal items through a queue": """
items = queue.Queue()
def produce():
    for _ in range(20):
        time.sleep(0.3)
        items.put(1)
    items.put(None)
threading.Thread(target=produce).start()
while items.get():
    pass
""",
    "one write that drains slowly": """
script = "for i in $(seq 20); do head -c 65536; sleep .3; done >/dev/null"
reader = subprocess.Popen(script, shell=True, stdin=subprocess.PIPE)
reader.communicate(bytes(20 * 65536))
""",
    "a slow stream read by a task": """
async def main():
    child = await asyncio.create_subprocess_shell("for i in $(seq 20); do echo; sleep .3; done", stdout=subprocess.PIPE)
    await child.stdout.read()
    await child.wait()
asyncio.run(main())
""",
    "polling for a thread that works": """
finished = []
def work():
    for step in range(20):
        time.sleep(0.3)
    finished.append(True)
threading.Thread(target=work, daemon=True).start()
while not finished:
    time.sleep(0.05)
""",
}
# These do stall, and are reported. But they can go on, so by default they are left to.
RESCUED = {
    "an alarm": """
lock = threading.Lock()
signal.signal(signal.SIGALRM, lambda *_: sys.exit(0))
signal.alarm(6)
with lock, lock:
    pass
""",
    "a timeout on a deadlocked child": """
child = subprocess.Popen([sys.executable, "-c", "import threading; l = threading.Lock(); l.acquire(); l.acquire()"])
try:
    child.wait(6)
except subprocess.TimeoutExpired:
    child.kill()
""",
    "a watchdog that kills a deadlocked child": """
child = subprocess.Popen([sys.executable, "-c", "import threading; l = threading.Lock(); l.acquire(); l.acquire()"])
threading.Timer(6, child.kill).start()
child.wait()
""",
    "a lock that another thread releases": """
lock = threading.Lock()
threading.Timer(6, lock.release).start()
with lock:
    lock.acquire()
""",
    "a timeout set on the socket itself": """
import struct
ours, theirs = socket.socketpair()
ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 6, 0))
try:
    ours.recv(1)
except BlockingIOError:
    pass
""",
    "a request to stop, from outside": """
stop = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stop.set())
subprocess.run(f"(sleep 6; kill {os.getpid()}) &", shell=True)
stop.wait()
""",
    "a timeout round a cycle of tasks": """
async def main():
    lock = asyncio.Lock()
    async def twice():
        async with lock, lock:
            pass
    await asyncio.wait([asyncio.ensure_future(twice())], timeout=6)
asyncio.run(main())
""",
}


def run(tmp_path, source, *options):
    program = write_program(tmp_path, PRELUDE + source)
    return run_under_hangdiag([sys.executable, program], tmp_path, *options)


@pytest.mark.parametrize("name", PROGRESSING)
def test_progress_is_no_stall(tmp_path, name):
    outcome = run(tmp_path, PROGRESSING[name], "--stall", 2.5, "--on-stall", "kill")

    assert (outcome.status, outcome.report, outcome.stderr) == (0, None, "")


@pytest.mark.parametrize("name", RESCUED)
def test_a_job_that_can_go_on_is_not_ended(tmp_path, name):
    outcome = run(tmp_path, RESCUED[name], "--stall", 0.5)

    assert outcome.status == 0, outcome.stderr
    assert outcome.report is None or outcome.report["verdict"] == "suspect"


def test_a_deadline_on_a_working_job_names_no_cause(tmp_path):
    outcome = run(tmp_path, "for step in range(10_000):\n    time.sleep(0.1)", "--timeout", 4)

    assert (outcome.status, outcome.report["verdict"], outcome.report["findings"]) == (124, "progressing", [])


@pytest.mark.parametrize(("step", "cause"), [("time.sleep(0.1)", "poll-loop"), ("pass", "still-computing")])
def test_a_deadline_on_a_loop_that_counts_points_at_it_without_calling_it_stuck(tmp_path, step, cause):
    outcome = run(tmp_path, f"tries = 0\nwhile tries >= 0:\n    tries += 1\n    {step}", "--timeout", 5)

    assert (outcome.report["verdict"], outcome.cause["id"]) == ("progressing", cause)


def test_a_certain_deadlock_does_not_sit_out_the_stall_limit(tmp_path):
    outcome = run(tmp_path, "lock = threading.Lock()\nwith lock, lock:\n    pass", "--stall", "1h")

    assert (outcome.status, outcome.report["verdict"], outcome.report["trigger"]) == (124, "stuck", "stall")

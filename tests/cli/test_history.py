import signal
import threading

import pytest

from hangdiag.capture.system.base import process_id
from hangdiag.watch.history.kernel import KernelEvents, subscribe
from hangdiag.watch.history.lineage import KEPT_OF_A_KIND, Lineage
from tests.cli.jobs import DEADLOCK, patched, supervised

POLLING = patched(
    "from hangdiag.watch.history import kernel as history_kernel; history_kernel.subscribe = lambda: None"
)
SILENT_KERNEL = patched("""
import socket
from hangdiag.watch.history import kernel as history_kernel
pair = socket.socketpair()
pair[0].setblocking(False)
history_kernel.subscribe = lambda: pair[0]
""")


def kernel_sends_events():
    if connector := subscribe():
        with connector:
            events = KernelEvents(connector, Lineage(0))
            thread = threading.Thread()
            thread.start()
            events.read()
            return events.delivers
    return False


def life_story(pause_s):
    return f"""{DEADLOCK}
import os, signal, subprocess, time
done = threading.Event()
helper = threading.Thread(target=done.wait)
helper.start()
subprocess.run(["sh", "-c", "sleep {pause_s}; exit 3"])
child = os.fork()
if child == 0:
    if (grandchild := os.fork()) == 0:
        time.sleep({pause_s})
        os.kill(os.getpid(), signal.SIGKILL)
    print(grandchild, flush=True)
    time.sleep(2 * {pause_s})
    os._exit(0)
os.waitpid(child, 0)
done.set()
helper.join()
print(os.getpid(), child, helper.native_id, flush=True)
deadlock()
"""


def check_life_story(job):
    assert job.wait() == 124
    grandchild, root, child, helper = map(int, job.stdout.split())
    history = job.report["snapshot"]["history"]
    forks = {event["process"]: event for event in history if event["kind"] == "forked"}
    exits = {event["process"]: event for event in history if event["kind"] == "process-exited"}

    assert exits[process_id(grandchild)]["signal"] == "SIGKILL"
    assert exits[process_id(grandchild)]["parent"] == process_id(child)
    assert {pid: event["parent_threads"] for pid, event in forks.items()} == {
        process_id(child): 2,
        process_id(grandchild): 1,
    }
    assert [(event["process"], event["tid"]) for event in history if event["kind"] == "thread-exited"] == [
        (process_id(root), helper)
    ]
    return exits


def test_the_kernel_shows_even_the_briefest_grandchild(tmp_path):
    if not kernel_sends_events():
        pytest.skip("needs the kernel's process-events connector")
    with supervised(tmp_path, life_story(0.01), "--stall", 1) as job:
        exits = check_life_story(job)

    assert [event.get("exit_code") for event in exits.values()].count(3) == 1


@pytest.mark.slow
@pytest.mark.parametrize("front", [POLLING, SILENT_KERNEL], ids=["refused", "silent"])
def test_polling_shows_what_lives_long_enough(tmp_path, front):
    with supervised(tmp_path, life_story(2), "--stall", 20, front=front) as job:
        check_life_story(job)


def test_a_flood_of_clean_exits_is_bounded_and_hides_no_killed_worker():
    lineage = Lineage(0)
    lineage.found(1, None, "python", [1])
    for pid in range(2, 5000):
        lineage.forked(1, pid, pid)
        lineage.thread_ended(pid, pid, pid, status=signal.SIGKILL if pid == 2 else 0)
        lineage.thread_started(1, pid)
        lineage.thread_ended(1, pid, pid)

    assert len(lineage.events()) < 3 * KEPT_OF_A_KIND
    assert lineage.events()[0].signal == "SIGKILL"
    assert list(lineage.members) == [1]

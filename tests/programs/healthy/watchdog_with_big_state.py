"""A timer kills a deadlocked child, and the job goes on."""

import subprocess
import sys
import threading

DEADLOCK = "import threading; lock = threading.Lock(); lock.acquire(); lock.acquire()"


class Batch:
    def __init__(self, shelves):
        self.child = subprocess.Popen([sys.executable, "-c", DEADLOCK])
        self.shelves = [[[] for _ in range(100)] for _ in range(shelves)]

    def stop(self):
        self.child.kill()


def give_up(batch, shelves):
    print("giving up on", len(shelves), "shelves", flush=True)
    batch.stop()


batch = Batch(40)
threading.Timer(6, give_up, kwargs={"batch": batch, "shelves": batch.shelves}).start()
batch.child.wait()
print("finished", flush=True)

"""A child limits itself with an alarm that has no handler, and deadlocks. The job goes on without it."""

import os
import signal
import threading

from outside import SECONDS


def attempt():
    signal.alarm(SECONDS)
    lock = threading.Lock()
    with lock, lock:
        pass


if os.fork() == 0:
    attempt()
os.wait()
print("finished")

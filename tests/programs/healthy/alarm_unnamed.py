"""A child's time limit was set by code that has run and gone, so only the kernel knows of it."""

import os
import signal
import threading

from outside import SECONDS

if os.fork() == 0:
    vars(signal)["ala" + "rm".lower()](SECONDS)
    lock = threading.Lock()
    with lock, lock:
        pass
os.wait()
print("finished")

"""A lock as a one-shot signal: a timer releases it."""

import threading

from outside import SECONDS

turn = threading.Lock()
with turn:
    threading.Timer(SECONDS, turn.release).start()
    turn.acquire()
print("finished")

"""It sleeps on a lock that it has taken, until Ctrl-C."""

import contextlib
import threading

from outside import signal_later

running = threading.Lock()
running.acquire()
signal_later("INT")
with contextlib.suppress(KeyboardInterrupt):
    running.acquire()
print("finished")

"""At exit it waits for a forked child, which an alarm ends. Needs Python 3.12.10."""

import os
import signal
import time
from multiprocessing import resource_tracker


def flush_metrics():
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    signal.alarm(6)
    while True:
        time.sleep(0.5)


resource_tracker.ensure_running()
if os.fork() == 0:
    flush_metrics()
print("finished", flush=True)

"""A scheduler's thread, whose own frames name nothing, ends a deadlocked child."""

import functools
import os
import sched
import threading

from outside import SECONDS

if (child := os.fork()) == 0:
    lock = threading.Lock()
    with lock, lock:
        pass
scheduler = sched.scheduler()
scheduler.enter(SECONDS, 0, functools.partial(os.kill, child, 9))
threading.Thread(target=scheduler.run).start()
os.wait()
print("finished")

"""faulthandler's native thread ends a deadlocked child, and the job goes on."""

import faulthandler
import os
import threading

from outside import SECONDS

if os.fork() == 0:
    faulthandler.dump_traceback_later(SECONDS, exit=True)
    lock = threading.Lock()
    with lock, lock:
        pass
os.wait()
print("finished")

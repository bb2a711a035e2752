"""An alarm's handler gets the job out of a lock that it took twice."""

import signal
import sys
import threading

from outside import SECONDS

lock = threading.Lock()
signal.signal(signal.SIGALRM, lambda *_: sys.exit(print("finished")))
signal.alarm(SECONDS)
with lock, lock:
    pass

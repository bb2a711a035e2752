"""An interval timer ends the wait."""

import signal
import threading

from outside import SECONDS

due = threading.Event()
signal.signal(signal.SIGALRM, lambda *_: due.set())
signal.setitimer(signal.ITIMER_REAL, SECONDS)
worker = threading.Thread(target=due.wait)
worker.start()
worker.join()
print("finished")

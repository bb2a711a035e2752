"""An inner step waits on a lock that its caller holds, until a SIGUSR1 handler releases it."""

import signal
import threading

from outside import signal_later

gate = threading.Lock()


def wait_for_go():
    gate.acquire()


signal.signal(signal.SIGUSR1, lambda *_: gate.release())
with gate:
    signal_later("USR1")
    wait_for_go()
print("finished")

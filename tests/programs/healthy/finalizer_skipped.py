"""A finalizer waits until Ctrl-C, which Python prints and then ignores."""

import threading

from outside import signal_later


class Upload:
    def __del__(self):
        pending = threading.Lock()
        pending.acquire()
        signal_later("INT")
        pending.acquire()


Upload()
print("finished")

"""A finalizer at shutdown wants the lock that a daemon thread was stopped with."""

import sys
import threading


class Journal:
    def __init__(self, lock):
        self.lock = lock

    def __del__(self):
        with self.lock:
            pass


lock, holding = threading.Lock(), threading.Event()
threading.Thread(target=lambda: (lock.acquire(), holding.set(), threading.Event().wait()), daemon=True).start()
holding.wait()
sys.modules["journal"] = type(sys)("journal")
sys.modules["journal"].current = Journal(lock)

"""A lock as a latch, which is opened when a cache lets go of a buffer. An unrelated thread has ended."""

import threading
import time
import weakref

from outside import SECONDS


class Buffer:
    pass


def closed_latch():
    latch = threading.Lock()
    latch.acquire()
    return latch


def evict():
    time.sleep(SECONDS)
    cache.clear()


released, cache = closed_latch(), {"model": Buffer()}
weakref.finalize(cache["model"], released.release)
threading.Thread(target=print, args=["configured"]).start()
threading.Thread(target=evict, daemon=True).start()
with released:
    print("finished")

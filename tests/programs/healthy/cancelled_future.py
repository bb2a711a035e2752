"""A pool's only worker waits for a task queued behind it, until a timer cancels that task."""

import contextlib
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

from outside import SECONDS


def outer():
    inner = pool.submit(print, "optional step")
    threading.Timer(SECONDS, inner.cancel).start()
    with contextlib.suppress(CancelledError):
        inner.result()


with ThreadPoolExecutor(1) as pool:
    pool.submit(outer).result()
print("finished")

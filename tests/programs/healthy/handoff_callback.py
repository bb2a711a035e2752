"""One upload at a time: the lock is taken before each, and the completion callback releases it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from outside import SECONDS

slot = threading.Lock()


def upload():
    for _chunk in range(int(SECONDS * 2)):
        time.sleep(0.5)


with ThreadPoolExecutor(1) as pool:
    slot.acquire()
    pool.submit(upload).add_done_callback(lambda _: slot.release())
    with slot:
        print("finished")

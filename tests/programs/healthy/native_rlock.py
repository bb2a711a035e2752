"""A C library's thread takes the bus lock in its begin callback, and releases it in its end callback."""

import threading
import time

from device import Callback, library
from outside import SECONDS

bus = threading.RLock()
begin, end = Callback(lambda: bus.acquire() and None), Callback(lambda: bus.release())
library.start_transfer(int(SECONDS), begin, end)
time.sleep(0.5)
with bus:
    print("finished")

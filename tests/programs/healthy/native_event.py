"""A C library's thread calls back when its transfer is done."""

import threading

from device import Callback, library
from outside import SECONDS

done = threading.Event()
callback = Callback(done.set)
library.start_transfer(int(SECONDS), None, callback)
done.wait()
print("finished")

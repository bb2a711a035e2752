"""A forked child keeps the resource tracker's pipe open while the parent exits."""

import os
from multiprocessing import resource_tracker

resource_tracker.ensure_running()
read_end, write_end = os.pipe()
if os.fork() == 0:
    os.close(write_end)
    os.read(read_end, 1)
    os._exit(0)
print("ready", flush=True)

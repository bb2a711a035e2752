"""A child is forked while another thread is blocked writing to a shared buffered file."""

import os
import select
import threading
import time

_, write_end = os.pipe()
log = os.fdopen(write_end, "wb")
threading.Thread(target=log.write, args=(bytes(1 << 20),), daemon=True).start()
while select.select([], [write_end], [], 0)[1]:
    time.sleep(0.01)


def report():
    log.write(b"done")


if os.fork() == 0:
    report()
os.wait()

"""It sleeps on a lock that its own `with` block holds. Neither `acquire` nor KeyboardInterrupt is on those lines."""

import threading

from outside import signal_later

ShutdownError = (KeyboardInterrupt, SystemExit)
running = threading.Lock()
wait_for_stop = running.acquire
signal_later("INT")
try:
    with running:
        wait_for_stop()
except ShutdownError:
    print("finished")

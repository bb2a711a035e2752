"""A watchdog restarts the program in safe mode."""

import os
import sys
import threading
import time

from outside import SECONDS


def watchdog():
    time.sleep(SECONDS)
    os.execvpe(sys.executable, [sys.executable, *sys.argv], {"SAFE_MODE": "1"})


if not os.environ.get("SAFE_MODE"):
    threading.Thread(target=watchdog, daemon=True).start()
    lock = threading.Lock()
    with lock, lock:
        pass
print("finished")

"""A sibling process kills a deadlocked child, and the job goes on."""

import subprocess
import sys

DEADLOCK = "import threading; lock = threading.Lock(); lock.acquire(); lock.acquire()"
child = subprocess.Popen([sys.executable, "-c", DEADLOCK])
subprocess.Popen([sys.executable, "-c", f"import os, time; time.sleep(6); os.kill({child.pid}, 9)"])
child.wait()
print("finished", flush=True)

"""It waits a limited time for a deadlocked child."""

import subprocess
import sys

from outside import SECONDS

child = subprocess.Popen([sys.executable, "-c", "import threading\nlock = threading.Lock()\nwith lock, lock: pass"])
try:
    child.wait(SECONDS)
except subprocess.TimeoutExpired:
    child.kill()
print("finished")

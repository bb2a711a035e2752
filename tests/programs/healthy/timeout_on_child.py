"""`timeout` ends a deadlocked child, and the job goes on."""

import subprocess
import sys

from outside import SECONDS

DEADLOCK = "import threading\nlock = threading.Lock()\nwith lock, lock: pass"
subprocess.run(["timeout", str(SECONDS), sys.executable, "-c", DEADLOCK])
print("finished")

"""A throttler stops a child and continues it later; the child is in a timed wait."""

import subprocess
import sys

from outside import SECONDS

child = subprocess.Popen([sys.executable, "-c", f"import threading; threading.Event().wait({SECONDS})"])
subprocess.Popen(["sh", "-c", f"sleep 1; kill -STOP {child.pid}; sleep 1; kill -CONT {child.pid}"])
child.wait()
print("finished")

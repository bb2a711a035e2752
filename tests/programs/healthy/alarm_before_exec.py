"""The portable timeout: a wrapper sets an alarm, which lasts into the program that it runs."""

import subprocess
import sys

from outside import SECONDS

WRAPPER = "import os, signal, sys; signal.alarm(int(sys.argv[1])); os.execv(sys.argv[2], sys.argv[2:])"
DEADLOCK = "import threading\nlock = threading.Lock()\nwith lock, lock: pass"
subprocess.run([sys.executable, "-c", WRAPPER, str(SECONDS), sys.executable, "-c", DEADLOCK])
print("finished")

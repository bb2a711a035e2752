"""Keeps a placeholder process up for a fixed time; a timer ends it."""

import subprocess
import sys
import threading

from outside import SECONDS

holder = subprocess.Popen([sys.executable, "-c", "import threading; threading.Event().wait()"])
threading.Timer(SECONDS, holder.terminate).start()
holder.wait()
print("finished")

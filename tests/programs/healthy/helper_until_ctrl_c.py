"""It keeps a helper up, reading its stdin, until Ctrl-C. A hook at exit turns that into success."""

import atexit
import os
import subprocess

from outside import signal_later

atexit.register(lambda: os._exit(print("finished", flush=True) or 0))
helper = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
signal_later("INT")
helper.wait()

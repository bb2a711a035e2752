"""Waits for a command on a FIFO, which another program writes later."""

import os
import subprocess
import tempfile

from outside import SECONDS

path = os.path.join(tempfile.mkdtemp(), "control")
os.mkfifo(path)
subprocess.Popen(["sh", "-c", f"sleep {SECONDS}; echo finished > {path}"])
with open(os.open(path, os.O_RDWR)) as control:
    print(control.readline())

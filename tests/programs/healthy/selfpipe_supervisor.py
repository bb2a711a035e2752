"""A supervisor that learns of its child's exit by SIGCHLD, through the wake-up pipe."""

import os
import select
import signal
import subprocess
import sys

from outside import SECONDS

wake_r, wake_w = os.pipe()
os.set_blocking(wake_w, False)
signal.set_wakeup_fd(wake_w)
signal.signal(signal.SIGCHLD, lambda *_: None)
backup = subprocess.Popen(
    [
        sys.executable,
        "-c",
        f"import time\nfor part in range({int(SECONDS)}):\n    time.sleep(1); print('copied part', part, flush=True)",
    ]
)
while backup.poll() is None:
    select.select([wake_r], [], [])
    os.read(wake_r, 64)
print("finished")

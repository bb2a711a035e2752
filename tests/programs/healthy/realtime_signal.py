"""A real-time signal's handler starts reading a child's full pipe."""

import signal
import subprocess

from outside import signal_later

export = subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE)
signal.signal(signal.SIGRTMAX, lambda *_: export.stdout.read())
signal_later("RTMAX")
export.wait()
print("finished")

"""An export is held back by its full pipe until a SIGTERM handler closes that."""

import signal
import subprocess

from outside import signal_later

export = subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE)
signal.signal(signal.SIGTERM, lambda *_: export.stdout.close())
signal_later("TERM")
export.wait()
print("finished")

"""Its own handler for Ctrl-C, which the kernel shows just as it does Python's, reads a child's full pipe."""

import signal
import subprocess

from outside import signal_later

export = subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE)
signal.signal(signal.SIGINT, lambda *_: export.stdout.read())
signal_later("INT")
export.wait()
print("finished")

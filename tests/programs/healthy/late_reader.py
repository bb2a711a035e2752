"""A thread starts reading a child's full pipe only after a while."""

import subprocess
import threading

from outside import SECONDS

export = subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE)
threading.Timer(SECONDS, export.stdout.read).start()
export.wait()
print("finished")

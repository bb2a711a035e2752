"""A helper is held back by its full pipe until Ctrl-C, which a context manager absorbs."""

import subprocess

from outside import signal_later


class Graceful:
    def __enter__(self):
        signal_later("INT")

    def __exit__(self, *error):
        return True


helper = subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE)
with Graceful():
    helper.wait()
helper.communicate()
print("finished")

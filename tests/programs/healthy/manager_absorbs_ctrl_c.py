"""It keeps a helper up until Ctrl-C, which a context manager absorbs."""

import subprocess

from outside import signal_later


class Graceful:
    def __enter__(self):
        signal_later("INT")

    def __exit__(self, *error):
        return True


helper = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
with Graceful():
    helper.wait()
helper.communicate()
print("finished")

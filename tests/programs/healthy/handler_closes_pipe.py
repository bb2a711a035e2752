"""A filter runs until its input ends, which a SIGTERM handler brings about."""

import signal
import subprocess

from outside import signal_later

sink = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
signal.signal(signal.SIGTERM, lambda *_: sink.stdin.close())
signal_later("TERM")
sink.wait()
print("finished")

"""Its own handler for Ctrl-C, which the kernel shows just as it does Python's, closes a child's input."""

import signal
import subprocess

from outside import signal_later

sink = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
signal.signal(signal.SIGINT, lambda *_: sink.stdin.close())
signal_later("INT")
sink.wait()
print("finished")

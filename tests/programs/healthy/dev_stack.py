"""Starts a local web server, and keeps it up until Ctrl-C."""

import signal
import subprocess
import sys
import tempfile
import threading

from outside import signal_later

signal.signal(signal.SIGINT, signal.default_int_handler)
server = subprocess.Popen([sys.executable, "-m", "http.server", "0", "-b", "127.0.0.1", "-d", tempfile.mkdtemp()])
signal_later("INT")
try:
    threading.Event().wait()
except KeyboardInterrupt:
    server.terminate()
    server.wait()
print("finished")

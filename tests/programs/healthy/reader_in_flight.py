"""It sends its child's output pipe through a socket, from which a slow collector has yet to take it."""

import socket
import subprocess

from outside import signal_later

job = subprocess.Popen(["seq", "300000"], stdout=subprocess.PIPE)
ours, collectors = socket.socketpair()
socket.send_fds(ours, [b"log"], [job.stdout.fileno()])
signal_later("PIPE", job.pid)  # Stands in for a collector that takes the pipe and reads no further.
job.wait()
print("finished")

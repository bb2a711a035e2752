"""Drains a helper's replies until it has been quiet for a while, by the kernel's receive timeout."""

import os
import socket
import struct

from outside import SECONDS

ours, theirs = socket.socketpair()
if (helper := os.fork()) == 0:
    ours.close()
    while request := theirs.recv(64):
        theirs.sendall(request.upper())
    os._exit(0)
theirs.close()
ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", int(SECONDS), 0))
ours.sendall(b"status")
try:
    while ours.recv(64):
        pass
except BlockingIOError:
    ours.close()
os.waitpid(helper, 0)
print("finished")

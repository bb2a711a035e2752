"""A child offers more than its parent takes, under the kernel's send timeout."""

import os
import socket
import struct

from outside import SECONDS

ours, theirs = socket.socketpair()
if os.fork() == 0:
    theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", SECONDS, 0))
    theirs.send(bytes(10_000_000))
    os._exit(0)
os.wait()
print("finished")

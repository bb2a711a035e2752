"""The kernel's process-events connector: every fork, exec and exit on the machine, however brief the process.

Any user may listen from Linux 6.6. Inside a container it accepts the request and then stays silent.
"""

from __future__ import annotations

import contextlib
import errno
import socket
import struct
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hangdiag.watch.history.lineage import Lineage

_NETLINK_CONNECTOR = 11
_CN_PROC = 1
_NLMSG_DONE = 3
_LISTEN = 1
_BUFFER_BYTES = 4 << 20
_FORK, _EXEC, _COMM, _EXIT = 0x1, 0x2, 0x200, 0x80000000
# After the netlink and connector headers: what, cpu, monotonic nanoseconds, then four fields that depend on `what`.
_EVENT = struct.Struct("=36xI4xQ4i")
_NAME = slice(60, 76)
_BATCH = 20000


def subscribe() -> socket.socket | None:
    """Events queue up from this call on, so it can come before the job starts and long before anything reads them."""
    if sys.platform != "linux":
        return None
    try:
        connector = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK, _NETLINK_CONNECTOR)
    except OSError:
        return None
    try:
        connector.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        connector.bind((0, _CN_PROC))
        request = struct.pack("=IIIIHHI", _CN_PROC, _CN_PROC, 0, 0, 4, 0, _LISTEN)
        connector.send(struct.pack("=IHHII", 16 + len(request), _NLMSG_DONE, 0, 0, 0) + request)
    except OSError:
        connector.close()
        return None
    return connector


class KernelEvents:
    def __init__(self, connector: socket.socket, lineage: Lineage) -> None:
        self.connector = connector
        self.delivers = False
        self._lineage = lineage

    def read(self) -> bool:
        """Record what has queued up. False when events were lost."""
        complete = True
        for _ in range(_BATCH):
            try:
                message = self.connector.recv(256)
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    break
                complete = False
            else:
                self._record(message)
        return complete

    def _record(self, message: bytes) -> None:
        what, nanoseconds, first, second, third, fourth = _EVENT.unpack_from(message)
        lineage = self._lineage
        if what == _FORK:
            parent, tid, pid = second, third, fourth
            # Our own reading thread shows that events arrive, and with the pids that we see.
            self.delivers = self.delivers or pid == lineage.own_pid
            if tid != pid:
                lineage.thread_started(pid, tid)
            elif parent in lineage.members:
                lineage.forked(parent, pid, nanoseconds / 1e9)
        elif second not in lineage.members:
            return
        elif what == _EXIT:
            lineage.thread_ended(second, first, nanoseconds / 1e9, status=third)
        elif what == _EXEC:
            lineage.executed(second, read_name(second))
        elif what == _COMM:
            lineage.renamed(second, first, message[_NAME].partition(b"\0")[0].decode(errors="replace"))


def read_name(pid: int) -> str | None:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/comm", "rb", buffering=0) as file:
        return file.read().rstrip(b"\n").decode(errors="replace")
    return None

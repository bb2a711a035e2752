"""Messages between hangdiag and a worker: lines of JSON on a Unix socket, which can carry open files too."""

from __future__ import annotations

import json
import socket
from collections.abc import Sequence
from typing import Any, Literal

Reason = Literal["denied", "missing", "timed-out", "unsupported", "exited", "skipped", "failed"]


class Failure(Exception):
    """Why a collector has nothing for a process. It becomes a Gap."""

    def __init__(self, reason: Reason, detail: str, remedy: str | None = None) -> None:
        super().__init__(detail)
        self.reason, self.detail, self.remedy = reason, detail, remedy

    @staticmethod
    def of(error: Exception) -> Failure:
        if isinstance(error, Failure):
            return error
        if isinstance(error, TimeoutError):
            return Failure("timed-out", str(error))
        if isinstance(error, PermissionError):
            return Failure("denied", str(error))
        if isinstance(error, ProcessLookupError) or (isinstance(error, FileNotFoundError) and "/proc/" in str(error)):
            return Failure("exited", "the process exited")
        return Failure("failed", f"{type(error).__name__}: {error}")


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection

    def send(self, message: dict[str, Any], descriptors: Sequence[int] = ()) -> None:
        line = json.dumps(message).encode() + b"\n"
        sent = socket.send_fds(self.connection, [line[:1]], descriptors) if descriptors else 0
        self.connection.sendall(line[sent:])

    def receive(self) -> tuple[dict[str, Any], list[int]]:
        """The two sides take turns, so nothing follows a message."""
        line = bytearray()
        descriptors: list[int] = []
        while not line.endswith(b"\n"):
            piece, received, _, _ = socket.recv_fds(self.connection, 1 << 18, 4)
            if not piece:
                raise EOFError
            line += piece
            descriptors += received
        return json.loads(line), descriptors

"""With --sudo: the /proc files that need the right to trace a process, and no others."""

from __future__ import annotations

import io
import re

from hangdiag.capture.workers.channel import Failure

_ALLOWED = re.compile(r"/proc/\d+/(task/\d+/)?(environ|fdinfo/\d+|io|maps|mem|stack|syscall)")


class Service:
    def open(self, path: str) -> io.FileIO:
        if not _ALLOWED.fullmatch(path):
            raise Failure("denied", f"{path} is not one of the collectors' files")
        return io.FileIO(path)

    def read(self, path: str) -> str:
        with self.open(path) as file:
            return file.readall().decode("latin-1")

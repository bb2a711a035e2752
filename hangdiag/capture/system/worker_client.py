"""Start a collector in a process of its own, and ask it things under a deadline."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

import psutil

from hangdiag.capture.system.tools import collector_environment, sudo_prefix
from hangdiag.capture.workers import guard
from hangdiag.capture.workers.channel import Channel, Failure

_MAIN = os.path.join(os.path.dirname(guard.__file__), "__main__.py")
_GUARD_WAIT_S = 3.0


class Worker:
    """A `Service` from capture.workers. It starts at the first question, and again after it has died."""

    def __init__(self, module: str, *arguments: str, python: str | None = None, sudo: bool = False) -> None:
        interpreter = [python] if python else [sys.executable, "-S"]
        self._command = [*interpreter, "-I", *(["-B"] if sudo or python else []), _MAIN, module, *arguments]
        self._sudo = sudo
        self._lost_guard = False
        self._running: tuple[subprocess.Popen[bytes], Channel] | None = None

    @property
    def pid(self) -> int | None:
        return self._running[0].pid if self._running else None

    def ask(self, method: str, *arguments: object, deadline: float, descriptors: Sequence[int] = ()) -> Any:
        """The method's result; an open file comes back as a descriptor. Raises Failure."""
        if (seconds := deadline - time.monotonic()) <= 0:
            raise Failure("timed-out", "the time for this capture had run out")
        _, channel = self._running = self._running or self._start()
        channel.connection.settimeout(seconds)
        try:
            channel.send({"method": method, "arguments": arguments, "seconds": seconds}, descriptors)
            reply, files = channel.receive()
        except TimeoutError:
            self.close()
            raise Failure("timed-out", f"no answer in {seconds:.1f} s") from None
        except (EOFError, OSError):
            self.close()
            raise Failure("failed", "the collector died") from None
        if "reason" in reply:
            raise Failure(reply["reason"], reply["detail"])
        return files[0] if files else reply["result"]

    def ask_attached(self, method: str, pid: int, *arguments: object, deadline: float) -> Any:
        """For a method that attaches a debugger. If the guard is killed along with the worker, we stand in for it."""
        visit, self._lost_guard = guard.Visit(pid), False
        try:
            return self.ask(method, pid, *arguments, deadline=deadline)
        except Failure:
            if self._lost_guard:
                visit.wait_until_released()
                visit.repair(broken_off=True)
            raise

    def close(self) -> None:
        if self._running:
            (process, channel), self._running = self._running, None
            channel.connection.close()
            try:
                process.communicate(timeout=_GUARD_WAIT_S)  # Closes its stdin, which tells the guard to end.
                self._lost_guard = process.returncode != 0
            except subprocess.TimeoutExpired:
                # A guard that has a worker may be letting a probe finish. One with none never got going.
                with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
                    if not psutil.Process(process.pid).children():
                        psutil.Process(process.pid).kill()
                        process.wait(_GUARD_WAIT_S)

    def _start(self) -> tuple[subprocess.Popen[bytes], Channel]:
        command = [*sudo_prefix(), *self._command] if self._sudo else self._command
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                env=collector_environment(),
                start_new_session=not self._sudo,  # sudo remembers a password for each terminal session.
            )
        return process, Channel(ours)

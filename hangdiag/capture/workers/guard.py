"""Undo what a killed debugger leaves in its target: a pending SIGSTOP, and a breakpoint in the dynamic loader.

Each worker is the child of a guard. When the worker dies, or hangdiag hangs up or dies, the guard ends the worker's
session and repairs the process that it was visiting. When the guard dies too, hangdiag does the repair.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import signal
import time
from collections.abc import Iterator
from typing import BinaryIO

from hangdiag.capture.workers import proc
from hangdiag.capture.workers.channel import Failure

LONGEST_GRACE_S = 10.0
_RELEASE_WAIT_S = 2.0
_STDIN = 0  # It ends when hangdiag closes it, or dies.
_GUARD_IGNORES = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGTSTP)
_to_guard: BinaryIO | None = None


class Visit:
    """What a running process was like before a debugger attached to it."""

    def __init__(self, pid: int, grace_s: float = 0.0) -> None:
        self.pid = pid
        self.grace_s = grace_s  # How long the debugger may take to finish, when stopping half-way would do harm.
        self.started: str | None = None
        self.loader: dict[proc.Mapping, bytes] = {}
        with contextlib.suppress(OSError):
            if not self._is_stopping():
                self.started = proc.start_ticks(pid)
                self.loader = self._loader_code()

    def repair(self, *, broken_off: bool) -> None:
        """A thread that has taken a dead debugger's SIGSTOP, but not yet run, shows nothing. SIGCONT cancels that."""
        with contextlib.suppress(OSError):
            if self.started != proc.start_ticks(self.pid):
                return
            with contextlib.suppress(OSError):
                self._remove_breakpoints()
            # Twice, because the signal can be taken between the two halves of one look.
            if broken_off or self._is_stopping() or self._is_stopping():
                os.kill(self.pid, signal.SIGCONT)

    def wait_until_released(self) -> int:
        """A dying debugger closes its connection before it lets go. Gives the pid of one that holds on, or 0."""
        deadline = time.monotonic() + _RELEASE_WAIT_S
        try:
            while (tracer := int(proc.status(self.pid)["TracerPid"])) and time.monotonic() < deadline:
                time.sleep(0.005)
        except OSError:
            return 0
        return tracer

    def _loader_code(self) -> dict[proc.Mapping, bytes]:
        code = [m for m in proc.mappings(self.pid) if "x" in m.permissions and "/ld-" in m.path]
        with open(f"/proc/{self.pid}/mem", "rb", buffering=0) as memory:
            return {m: os.pread(memory.fileno(), m.end - m.start, m.start) for m in code}

    def _remove_breakpoints(self) -> None:
        for mapping, code in self._loader_code().items():
            original = self.loader.get(mapping, code)
            if code == original or proc.status(self.pid)["TracerPid"] != "0":
                continue
            with open(f"/proc/{self.pid}/mem", "r+b", buffering=0) as memory:
                for at in range(0, len(code), 4):
                    if code[at : at + 4] != original[at : at + 4]:
                        os.pwrite(memory.fileno(), original[at : at + 4], mapping.start + at)

    def _is_stopping(self) -> bool:
        for tid in proc.tids(self.pid):
            with contextlib.suppress(OSError):
                status = proc.status(self.pid, tid)
                pending = int(status["SigPnd"], 16) >> (signal.SIGSTOP - 1) & 1
                if status["TracerPid"] == "0" and (pending or status["State"][0] == "T"):
                    return True
        return False


@contextlib.contextmanager
def visiting(pid: int, grace_s: float = 0.0) -> Iterator[None]:
    """In a worker: the span in which a debugger is attached."""
    visit = Visit(pid, grace_s)
    _tell_guard(visit)
    broken_off = True
    try:
        yield
        broken_off = False
    except Failure as failure:
        broken_off = failure.reason != "denied"
        raise
    finally:
        with contextlib.suppress(ProcessLookupError):
            if (tracer := visit.wait_until_released()) and os.getsid(tracer) == os.getsid(0):
                os._exit(1)  # Our own debugger will not let go. The guard ends it.
        visit.repair(broken_off=broken_off)
        _tell_guard(None)


def fork_worker() -> None:
    """Returns in the worker. The calling process stays behind as its guard."""
    global _to_guard
    news, to_guard = os.pipe()
    for number in _GUARD_IGNORES:
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(OSError):
        os.setsid()  # Out of reach of a signal to hangdiag's process group.
    if worker := os.fork():
        os.close(to_guard)
        _guard(worker, news)
        os._exit(0)
    os.setsid()
    os.close(news)
    for number in (*_GUARD_IGNORES, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    _to_guard = os.fdopen(to_guard, "wb", buffering=0)


def _tell_guard(visit: Visit | None) -> None:
    if _to_guard:
        with contextlib.suppress(BrokenPipeError):
            message = pickle.dumps(visit)
            _to_guard.write(len(message).to_bytes(4, "big") + message)


def _hear(news: int) -> Visit | None:
    def exactly(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (piece := os.read(news, size - len(data))):
                raise EOFError
            data += piece
        return data

    visit: Visit | None = pickle.loads(exactly(int.from_bytes(exactly(4), "big")))
    return visit


def _guard(worker: int, news: int) -> None:
    visit: Visit | None = None
    with contextlib.suppress(EOFError):
        while news in select.select([news, _STDIN], [], [])[0]:
            visit = _hear(news)
        if visit and visit.grace_s and select.select([news], [], [], visit.grace_s)[0]:
            visit = _hear(news)
    _end_session(worker)
    # The worker may have attached since we last listened.
    with contextlib.suppress(EOFError):
        while select.select([news], [], [], 0)[0]:
            visit = _hear(news)
    if visit:
        visit.repair(broken_off=True)
    os.waitpid(worker, 0)


def _end_session(leader: int) -> None:
    """lldb-server has a process group of its own, and is the one that holds the target."""
    os.kill(leader, signal.SIGKILL)
    deadline = time.monotonic() + LONGEST_GRACE_S
    while proc.available() and (members := _session_members(leader)) and time.monotonic() < deadline:
        for pid in members:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.001)


def _session_members(session: int) -> list[int]:
    members = []
    for pid in proc.list_numbers("/proc"):
        with contextlib.suppress(OSError):
            if os.getsid(pid) == session:
                status = proc.status(pid)
                if status["State"][0] != "Z" or status["Threads"] != "1":
                    members.append(pid)
    return members

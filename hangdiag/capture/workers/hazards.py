"""Would a thread notice a pause? A blocked write comes back short, and epoll_wait fails with EINTR."""

from __future__ import annotations

import os
import time
from collections.abc import Collection
from typing import NamedTuple

from hangdiag.capture.workers import proc
from hangdiag.capture.workers.channel import Failure

# The numbers on x86-64 and on arm64. A call that is not listed is taken to be disturbed by a pause.
_RESUMED = {
    "none": (-1, -1),
    "clock_nanosleep": (230, 115),
    "fcntl": (72, 25),
    "flock": (73, 32),
    "futex": (202, 98),
    "futex_waitv": (449, 449),
    "nanosleep": (35, 101),
    "openat": (257, 56),
    "pause": (34, None),
    "poll": (7, None),
    "ppoll": (271, 73),
    "pselect6": (270, 72),
    "restart_syscall": (219, 128),
    "rt_sigsuspend": (130, 133),
    "select": (23, None),
    "wait4": (61, 260),
    "waitid": (247, 95),
}
_DISTURBED = {
    "accept": (43, 202),
    "accept4": (288, 242),
    "connect": (42, 203),
    "epoll_pwait": (281, 22),
    "epoll_wait": (232, None),
    "read": (0, 63),  # Only from a socket, which may have SO_RCVTIMEO.
    "recvfrom": (45, 207),
    "recvmsg": (47, 212),
    "rt_sigtimedwait": (128, 137),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "write": (1, 64),
    "writev": (20, 66),
}
_COLUMN = {"x86_64": 0, "aarch64": 1}.get(os.uname().machine)
_NAMES = {} if _COLUMN is None else {numbers[_COLUMN]: name for name, numbers in {**_RESUMED, **_DISTURBED}.items()}
_COMPUTING_NS = 4_000_000
_PATIENCE_S = 0.25


class Call(NamedTuple):
    """Where a thread is blocked."""

    name: str
    first_argument: int
    sp: int
    pc: int


def blocked_call(pid: int, tid: int) -> Call | None:
    """None while the thread runs."""
    words = proc.text(pid, f"task/{tid}/syscall").split()
    if len(words) < 3:
        return None
    name = _NAMES.get(int(words[0]), f"system call {words[0]}")
    return Call(name, int(words[1], 16), int(words[-2], 16), int(words[-1], 16))


def hazard(pid: int, tid: int) -> str | None:
    """What a pause of this thread would disturb; None when it would go unnoticed."""
    deadline = time.monotonic() + _PATIENCE_S
    before = None
    while not (call := blocked_call(pid, tid)):
        # A running thread may be half-way through a long write. One that computes never yields of its own accord.
        switches = proc.status(pid, tid)["voluntary_ctxt_switches"]
        cpu_ns = int(proc.text(pid, f"task/{tid}/schedstat").split()[0])
        if before is None or before[0] != switches:
            before = switches, cpu_ns
        elif cpu_ns - before[1] >= _COMPUTING_NS:
            return None
        if time.monotonic() > deadline:
            return "a run of system calls"
        time.sleep(0.002)
    if call.name == "read" and not os.readlink(f"/proc/{pid}/fd/{call.first_argument}").startswith("socket:"):
        return None
    return None if call.name in _RESUMED else call.name


def require_pausable(pid: int, ending: bool, tolerant_tids: Collection[int] = ()) -> None:
    """Raise unless a debugger may stop the whole process. The tolerant threads are known to retry after EINTR."""
    if not proc.available():
        if not ending:
            raise Failure("skipped", "a debugger could cut a write short, and this system does not show who is writing")
        return
    for tid in proc.tids(pid):
        try:
            status = proc.status(pid, tid)
            if status["TracerPid"] != "0":
                raise Failure("denied", f"pid {status['TracerPid']} is tracing it")
            if status["State"][0] == "T":
                raise Failure("skipped", "it is stopped, and a debugger could wake it")
            if status["State"][0] == "D":
                raise Failure("skipped", f"thread {tid} cannot be interrupted, so a debugger would wait for ever")
            if not ending and tid not in tolerant_tids and (disturbed := hazard(pid, tid)):
                raise Failure("skipped", f"thread {tid} is in {disturbed}, which a pause could cut short")
        except (FileNotFoundError, ProcessLookupError):
            continue  # The thread has ended.

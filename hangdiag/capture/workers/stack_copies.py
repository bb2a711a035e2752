"""Copy threads' registers and stack memory, to be unwound elsewhere.

This runs in hangdiag's own process, because Yama lets only an ancestor read a process; with --sudo, in the worker.
"""

from __future__ import annotations

import base64
import bisect
import contextlib
import os
import time
from typing import TypedDict

from hangdiag.capture.workers import hazards, proc, ptrace

_LARGEST_STACK = 1 << 20
_RED_ZONE = 128
_ATTEMPTS = 3
_ARM = os.uname().machine == "aarch64"
# Where the kernel keeps each DWARF register.
_DWARF_ORDER = range(32) if _ARM else (10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16)
_SP, _PC = (31, 32) if _ARM else (19, 16)


class StackCopy(TypedDict):
    tid: int
    sp: int
    pc: int
    registers: list[int] | None  # In DWARF's order. None when the thread was not paused.
    start: int
    memory: str  # base64


def copy_blocked(pid: int) -> list[StackCopy]:
    """Touches nothing: /proc gives the stack pointer and program counter of a thread that is not running."""
    copies = []
    with _Memory(pid) as memory:
        for tid in proc.tids(pid):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                for _ in range(_ATTEMPTS):
                    if (call := hazards.blocked_call(pid, tid)) and call.sp:
                        copy = memory.copy(tid, call.sp, call.pc, None)
                        if hazards.blocked_call(pid, tid) == call:
                            copies.append(copy)
                            break
    return copies


def copy_paused(pid: int, tids: list[int], ending: bool, seconds: float) -> list[StackCopy]:
    """Pauses one thread at a time, for as long as the copy takes, and none that would notice."""
    deadline = time.monotonic() + seconds

    def copy_all() -> list[StackCopy]:
        copies = []
        with _Memory(pid) as memory:
            for tid in tids:
                if time.monotonic() > deadline:
                    break
                # It may have ended, or have another tracer.
                with contextlib.suppress(OSError):
                    if proc.status(pid, tid)["State"][0] in "DZ" or (not ending and hazards.hazard(pid, tid)):
                        continue
                    with ptrace.held(tid):
                        values = ptrace.registers(tid)
                        if len(values) > max(_SP, _PC):  # Not a 32-bit program.
                            copies.append(memory.copy(tid, values[_SP], values[_PC], [values[i] for i in _DWARF_ORDER]))
        return copies

    return ptrace.as_tracer(copy_all)


class _Memory:
    def __init__(self, pid: int) -> None:
        self._ends = [mapping.end for mapping in proc.mappings(pid)]
        self._descriptor = os.open(f"/proc/{pid}/mem", os.O_RDONLY)

    def __enter__(self) -> _Memory:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def copy(self, tid: int, sp: int, pc: int, registers: list[int] | None) -> StackCopy:
        start, data = sp - _RED_ZONE, b""
        with contextlib.suppress(OSError, IndexError, OverflowError):
            size = min(self._ends[bisect.bisect_right(self._ends, sp)] - start, _LARGEST_STACK)
            data = os.pread(self._descriptor, size, start)
        return StackCopy(
            tid=tid, sp=sp, pc=pc, registers=registers, start=start, memory=base64.b64encode(data).decode()
        )

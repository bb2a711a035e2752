"""Let hangdiag's collectors into a descendant when Yama admits only ancestors.

A process opens itself to another, and to that one's children, with prctl(PR_SET_PTRACER). hangdiag makes it do so.
If hangdiag were killed in those few microseconds the process would be left with wrong registers, so this is only for
a tree that is about to be ended, or for a probe that the user asked for.
"""

import contextlib
import os
import signal

from hangdiag.capture.permissions import may_trace_anything, ptrace_scope
from hangdiag.capture.workers import hazards, proc, ptrace

_SINGLESTEP = 9
_PRCTL, _PR_SET_PTRACER = 157, 0x59616D61
_SYSCALL_INSTRUCTION = b"\x0f\x05"
_RAX, _RSI, _RDI, _ORIG_RAX, _RIP = 10, 13, 14, 15, 16


def admit_collectors(pid: int) -> None:
    """Does nothing where it is needless or impossible: the collector then reports the refusal."""
    if ptrace_scope() == 1 and not may_trace_anything() and os.uname().machine == "x86_64":
        with contextlib.suppress(OSError):
            ptrace.as_tracer(lambda: _grant(pid))


def _grant(pid: int) -> None:
    # Any blocked thread will do, but not one that a pause would disturb while there is another.
    for tid in sorted(proc.tids(pid), key=lambda tid: hazards.hazard(pid, tid) is not None):
        call = hazards.blocked_call(pid, tid)
        if call and proc.status(pid, tid)["State"][0] == "S":
            instruction = call.pc - len(_SYSCALL_INSTRUCTION)
            with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
                if os.pread(memory.fileno(), 2, instruction) == _SYSCALL_INSTRUCTION and _call_prctl(tid, instruction):
                    return


def _call_prctl(tid: int, instruction: int) -> bool:
    with ptrace.held(tid) as stop:
        if stop.signal:
            return False
        saved = ptrace.registers(tid)
        call = list(saved)
        call[_RAX], call[_RDI], call[_RSI] = _PRCTL, _PR_SET_PTRACER, os.getpid()
        call[_RIP], call[_ORIG_RAX] = instruction, 2**64 - 1  # -1: the kernel must not restart the interrupted call.
        ptrace.set_registers(tid, call)
        try:
            ptrace.request(_SINGLESTEP, tid)
            arrived = ptrace.wait_for_stop(tid)
            stop.signal = 0 if arrived == signal.SIGTRAP else arrived
        finally:
            ptrace.set_registers(tid, saved)
        return arrived == signal.SIGTRAP

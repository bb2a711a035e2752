"""Inject function calls into a blocked thread of a process, as a debugger does. Linux on x86-64.

If hangdiag is killed during a call, the process crashes. So this is only for a tree that is about to be ended, or for
a probe that the user asked for.
"""

import contextlib
import os
import re
import signal
import time
from collections.abc import Callable, Collection, Sequence

from hangdiag.capture.python.cpython.runtime import Exports
from hangdiag.capture.system.memory import ReadError
from hangdiag.capture.system.procfs.memory import LiveMemory
from hangdiag.capture.workers import hazards, mending, proc, ptrace
from hangdiag.capture.workers.channel import Failure
from hangdiag.capture.workers.ptrace import ARGUMENTS, ORIG_RAX, RAX, RIP, RSP

_RED_ZONE = 128
_CALL_WAIT_S = 10.0


def can_inject() -> bool:
    return proc.available() and os.uname().machine == "x86_64"


class InjectedThread:
    def __init__(self, pid: int, tid: int, registers: list[int]) -> None:
        self._pid, self._tid, self._registers = pid, tid, registers
        self._free = registers[RSP] - _RED_ZONE

    def push(self, data: bytes) -> int:
        """Put data on the unused part of the thread's stack, and give its address."""
        self._free = (self._free - len(data)) & ~15
        self._write(self._free, data)
        return self._free

    def call(self, function: int, *arguments: int, seconds: float = _CALL_WAIT_S) -> int:
        deadline = time.monotonic() + seconds
        # The function returns to address 0, and the fault hands the thread back to us.
        self._write(sp := (self._free & ~15) - 8, bytes(8))
        registers = list(self._registers)
        registers[RIP], registers[RSP], registers[RAX] = function, sp, 0
        registers[ORIG_RAX] = 2**64 - 1  # Or the kernel would restart the system call that it was in.
        for index, value in zip(ARGUMENTS, arguments, strict=False):
            registers[index] = value
        ptrace.set_registers(self._tid, registers)
        arrived = 0
        while arrived != signal.SIGSEGV:
            arrived = ptrace.run_until_signal(self._tid, arrived, deadline - time.monotonic())
        registers = ptrace.registers(self._tid)
        if registers[RIP]:
            raise Failure("failed", "a call in the process crashed, and was abandoned")
        return registers[RAX]

    def _write(self, address: int, data: bytes) -> None:
        with open(f"/proc/{self._pid}/mem", "r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), data, address)


def inject(
    pid: int,
    tids: Sequence[int],
    work: Callable[[InjectedThread], object],
    *,
    ending: bool,
    tolerant_tids: Collection[int],
) -> None:
    """Uses the first of the threads that will not notice. The tolerant ones are known to retry an epoll_wait.

    Raises Failure or OSError.
    """
    watch = None if ending else hazards.Watch(pid, tids)

    def run() -> None:
        tid = next((tid for tid in tids if _is_suitable(pid, tid, watch, tid in tolerant_tids)), None)
        if tid is None:
            raise Failure("skipped", "no thread could be borrowed without disturbing it")
        with ptrace.held(tid) as hold:
            saved = ptrace.registers(tid)
            # A call that has a result, such as the count of a write, is not the wait that was seen.
            if hold.signal or saved[ORIG_RAX] >> 63 or not (ending or saved[RAX] in mending.INTERRUPTED):
                mending.mend(pid, hold, time.monotonic() + _CALL_WAIT_S)
                raise Failure("skipped", "the thread woke up")
            try:
                vectors = ptrace.registers(tid, kind := ptrace.X86_XSAVE_REGISTERS)
            except OSError:  # A processor without XSAVE.
                vectors = ptrace.registers(tid, kind := ptrace.X86_FXSAVE_REGISTERS)
            try:
                work(InjectedThread(pid, tid, saved))
            finally:
                ptrace.set_registers(tid, vectors, kind)
                ptrace.set_registers(tid, saved)
                if tid not in tolerant_tids:  # A tolerant thread's own retry keeps its timeout exact.
                    mending.mend(pid, hold, time.monotonic())

    ptrace.as_tracer(run)


def exported(pid: int, names: Collection[str]) -> list[int]:
    """Functions' addresses, from the program or its libpython."""
    program = os.readlink(f"/proc/{pid}/exe").removesuffix(" (deleted)")
    with LiveMemory(pid) as memory:
        for mapping in memory.file_mappings():
            if mapping.offset == 0 and (mapping.path == program or re.search(r"/libpython[^/]*$", mapping.path)):
                with contextlib.suppress(ReadError):
                    exports = Exports(memory, mapping.start)
                    if all(found := [exports.find(name) or 0 for name in names]):
                        return found
    raise Failure("unsupported", f"the process does not export {', '.join(names)}")


def _is_suitable(pid: int, tid: int, watch: hazards.Watch | None, is_tolerant: bool) -> bool:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        status = proc.status(pid, tid)
        # A fault in a thread that blocks or ignores the signal would reset the program's handler.
        hides_fault = (int(status["SigBlk"], 16) | int(status["SigIgn"], 16)) >> (signal.SIGSEGV - 1) & 1
        if status["State"][0] == "S" and not hides_fault:
            return not watch or (is_tolerant and hazards.is_in_epoll(pid, tid)) or not watch.hazard(tid)
    return False

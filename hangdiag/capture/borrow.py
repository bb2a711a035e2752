"""Borrow a blocked thread to call functions in its process, as a debugger does. Linux on x86-64.

If hangdiag is killed during a call, the process crashes. So this is only for a tree that is about to be ended, or for
a probe that the user asked for.
"""

import contextlib
import os
import re
import signal
import time
from collections.abc import Callable, Collection, Iterable

from hangdiag.capture.cpython.runtime import Exports
from hangdiag.capture.memory import Memory, ReadError, file_mappings
from hangdiag.capture.workers import hazards, proc, ptrace
from hangdiag.capture.workers.channel import Failure

_RAX, _ORIG_RAX, _RIP, _RSP = 10, 15, 16, 19
_ARGUMENTS = (14, 13, 12)  # rdi, rsi, rdx
_RED_ZONE = 128
_CALL_WAIT_S = 10.0


def can_borrow() -> bool:
    return proc.available() and os.uname().machine == "x86_64"


class Borrowed:
    def __init__(self, pid: int, tid: int, registers: list[int]) -> None:
        self._pid, self._tid, self._registers = pid, tid, registers
        self._free = registers[_RSP] - _RED_ZONE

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
        registers[_RIP], registers[_RSP], registers[_RAX] = function, sp, 0
        registers[_ORIG_RAX] = 2**64 - 1  # Or the kernel would restart the system call that it was in.
        for index, value in zip(_ARGUMENTS, arguments, strict=False):
            registers[index] = value
        ptrace.set_registers(self._tid, registers)
        arrived = 0
        while arrived != signal.SIGSEGV:
            arrived = ptrace.run_until_signal(self._tid, arrived, deadline - time.monotonic())
        registers = ptrace.registers(self._tid)
        if registers[_RIP]:
            raise Failure("failed", "a call in the process crashed, and was abandoned")
        return registers[_RAX]

    def _write(self, address: int, data: bytes) -> None:
        with open(f"/proc/{self._pid}/mem", "r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), data, address)


def borrow(
    pid: int, tids: Iterable[int], work: Callable[[Borrowed], object], *, tolerant_tids: Collection[int]
) -> None:
    """Uses the first of the threads that will not notice, or is tolerant of it. Raises Failure or OSError."""

    def run() -> None:
        tid = next((tid for tid in tids if _is_suitable(pid, tid, tid in tolerant_tids)), None)
        if tid is None:
            raise Failure("skipped", "no thread could be borrowed without disturbing it")
        with ptrace.held(tid) as arriving:
            saved = ptrace.registers(tid)
            if arriving or saved[_ORIG_RAX] >> 63:
                raise Failure("skipped", "the thread woke up")
            try:
                vectors = ptrace.registers(tid, kind := ptrace.X86_XSAVE_REGISTERS)
            except OSError:  # A processor without XSAVE.
                vectors = ptrace.registers(tid, kind := ptrace.X86_FXSAVE_REGISTERS)
            try:
                work(Borrowed(pid, tid, saved))
            finally:
                ptrace.set_registers(tid, vectors, kind)
                ptrace.set_registers(tid, saved)

    ptrace.as_tracer(run)


def exported(pid: int, library: str, names: Collection[str]) -> list[int]:
    """Functions' addresses, from the program or a library whose path matches the pattern."""
    program = os.readlink(f"/proc/{pid}/exe").removesuffix(" (deleted)")
    with Memory(pid) as memory:
        for mapping in file_mappings(pid):
            if mapping.offset == 0 and (mapping.path == program or re.search(library, mapping.path)):
                with contextlib.suppress(ReadError):
                    exports = Exports(memory, mapping.start)
                    if all(found := [exports.find(name) or 0 for name in names]):
                        return found
    raise Failure("unsupported", f"the process does not export {', '.join(names)}")


def _is_suitable(pid: int, tid: int, is_tolerant: bool) -> bool:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        status = proc.status(pid, tid)
        # A fault in a thread that blocks or ignores the signal would reset the program's handler.
        hides_fault = (int(status["SigBlk"], 16) | int(status["SigIgn"], 16)) >> (signal.SIGSEGV - 1) & 1
        return status["State"][0] == "S" and not hides_fault and (is_tolerant or not hazards.hazard(pid, tid))
    return False

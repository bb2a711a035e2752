"""Complete a system call that a pause broke off. x86-64 only: arm64 overwrites the call's first argument.

A thread can enter a call between the last look at it and the pause. Its registers then show that, before the program
has seen the result.
"""

from __future__ import annotations

import errno
import os
import socket
import struct
import time

from hangdiag.capture.workers import proc, ptrace
from hangdiag.capture.workers.ptrace import ARGUMENTS, ORIG_RAX, RAX, RIP

_WRITE, _CLOSE, _WRITEV, _SENDTO, _RECVFROM, _SENDMSG = 1, 3, 20, 44, 45, 46
_WORD = 1 << 64
_RESTART_UNLESS_HANDLED = _WORD - 514  # ERESTARTNOHAND
_RESTART_CODES = range(_WORD - 516, _WORD - 511)
INTERRUPTED = (_WORD - errno.EINTR, *_RESTART_CODES)
_SYSCALL_INSTRUCTION_BYTES = 2
_Span = tuple[int, int]  # An address and a length.


def mend(pid: int, hold: ptrace.Hold, deadline: float) -> None:
    """For a held thread that is about to be let go."""
    if os.uname().machine != "x86_64" or _is_handled(pid, hold):
        return
    saved = ptrace.registers(hold.tid)
    if len(saved) <= RIP or saved[ORIG_RAX] in (_WORD - 1, _CLOSE):  # 32-bit code, no call, or one not to repeat.
        return
    if saved[RAX] == _WORD - errno.EINTR:
        saved[RAX] = _RESTART_UNLESS_HANDLED
        ptrace.set_registers(hold.tid, saved)
    elif 0 < saved[RAX] < _WORD // 2:
        _transfer_the_rest(pid, hold, saved, deadline)


def _transfer_the_rest(pid: int, hold: ptrace.Hold, saved: list[int], deadline: float) -> None:
    number, flags, spans = _request(pid, saved)
    try:
        while (rest := _next_span(spans, saved[RAX])) and time.monotonic() < deadline and not _is_handled(pid, hold):
            call = list(saved)
            call[RAX], call[ORIG_RAX], call[RIP] = number, _WORD - 1, saved[RIP] - _SYSCALL_INSTRUCTION_BYTES
            for index, value in zip(ARGUMENTS[1:], (*rest, flags, 0, 0)):
                call[index] = value
            ptrace.set_registers(hold.tid, call)
            if not ptrace.run_system_call(hold, deadline):
                continue
            result = ptrace.registers(hold.tid)[RAX]
            if 0 < result <= rest[1]:
                saved[RAX] += result
            elif result not in INTERRUPTED:
                break  # An error, which the program will meet in its next call.
    finally:
        ptrace.set_registers(hold.tid, saved)


def _request(pid: int, registers: list[int]) -> tuple[int, int, list[_Span]]:
    """The call that carries on a transfer, its flags, and all the memory that the program asked to transfer."""
    number = registers[ORIG_RAX]
    _, address, size, flags, *_ = (registers[index] for index in ARGUMENTS)
    waits_for_all = flags & (socket.MSG_WAITALL | socket.MSG_PEEK) == socket.MSG_WAITALL
    if number in (_WRITE, _SENDTO) or (number == _RECVFROM and waits_for_all and _is_stream(pid, registers)):
        return number, flags, [(address, size)]
    if number == _WRITEV:
        return _WRITE, 0, _pairs(pid, address, size)
    if number == _SENDMSG:
        return _SENDTO, size, _pairs(pid, *_pairs(pid, address + 16, 1)[0])  # msg_iov and msg_iovlen
    return number, 0, []


def _is_stream(pid: int, registers: list[int]) -> bool:
    """A datagram is whole, however short."""
    protocol = os.getxattr(f"/proc/{pid}/fd/{registers[ARGUMENTS[0]]}", "system.sockprotoname")
    return protocol.startswith((b"TCP", b"UNIX-STREAM"))


def _pairs(pid: int, address: int, count: int) -> list[_Span]:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return list(struct.iter_unpack("QQ", os.pread(memory.fileno(), 16 * count, address)))


def _next_span(spans: list[_Span], done: int) -> _Span | None:
    for address, size in spans:
        if done < size:
            return address + done, size - done
        done -= size
    return None


def _is_handled(pid: int, hold: ptrace.Hold) -> bool:
    """A signal with a handler would have broken the call off without us."""
    return bool(hold.signal and int(proc.status(pid, hold.tid)["SigCgt"], 16) >> (hold.signal - 1) & 1)

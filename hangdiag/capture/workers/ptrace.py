"""Hold one thread still for a moment.

PTRACE_SEIZE and PTRACE_INTERRUPT send no signal, so if we die at any point the kernel lets the thread go, unchanged.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

_CONTINUE, _DETACH, _SYSCALL = 7, 17, 24
_GETSIGINFO, _GETREGSET, _SETREGSET, _SEIZE, _INTERRUPT = 0x4202, 0x4204, 0x4205, 0x4206, 0x4207
_EVENT_STOP = 128
_MARK_CALL_STOPS, _CALL_STOP = 1, 0x85  # PTRACE_O_TRACESYSGOOD, and the code that it gives them.
_GENERAL_REGISTERS = 1
X86_XSAVE_REGISTERS, X86_FXSAVE_REGISTERS = 0x202, 2
RAX, ORIG_RAX, RIP, RSP = 10, 15, 16, 19  # x86-64's, in what `registers` gives.
ARGUMENTS = (14, 13, 12, 7, 9, 8)  # Of a system call. A function's first three are the same.
_STOP_WAIT_S = 1.0
_libc = ctypes.CDLL(None, use_errno=True)


def _request(number: int, tid: int, address: int = 0, data: int = 0) -> None:
    if _libc.ptrace(number, tid, ctypes.c_void_p(address), ctypes.c_void_p(data)) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def as_tracer(work: Callable[[], T]) -> T:
    """Run in a thread of its own, whose exit releases even a tracee that never stopped or that died meanwhile."""
    results: list[T] = []
    errors: list[Exception] = []

    def run() -> None:
        try:
            results.append(work())
        except Exception as error:
            errors.append(error)

    tracer = threading.Thread(target=run, name="tracer", daemon=True)
    tracer.start()
    tracer.join()
    if errors:
        raise errors[0]
    return results[0]


@dataclass
class Hold:
    tid: int
    signal: int  # The one that the thread was about to take, or 0. It still gets it.


@contextlib.contextmanager
def held(tid: int) -> Iterator[Hold]:
    """Only under `as_tracer`."""
    _request(_SEIZE, tid, 0, _MARK_CALL_STOPS)
    _request(_INTERRUPT, tid)
    hold = Hold(tid, _wait_for_stop(tid, _STOP_WAIT_S))
    try:
        yield hold
    finally:
        _request(_DETACH, tid, 0, hold.signal)


def run_system_call(hold: Hold, deadline: float) -> bool:
    """Run the call that the thread is about to make, until the deadline at most. False if a signal came first."""
    for _ in ("to its start", "to its end"):
        _request(_SYSCALL, hold.tid, 0, hold.signal)
        hold.signal = 0
        try:
            stop = _wait_for_stop(hold.tid, deadline - time.monotonic())
        except TimeoutError:
            _request(_INTERRUPT, hold.tid)
            stop = _wait_for_stop(hold.tid, _STOP_WAIT_S)
        if stop != _CALL_STOP:
            hold.signal = stop
            return False
    return True


def run_until_signal(tid: int, deliver: int, seconds: float) -> int:
    """The thread is held again afterwards, also after a TimeoutError."""
    _request(_CONTINUE, tid, 0, deliver)
    try:
        return _wait_for_stop(tid, seconds)
    except TimeoutError:
        _request(_INTERRUPT, tid)
        _wait_for_stop(tid, _STOP_WAIT_S)
        raise


def registers(tid: int, kind: int = _GENERAL_REGISTERS) -> list[int]:
    """The general ones are in the order of the kernel's user_regs_struct."""
    values = (ctypes.c_uint64 * 4096)()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(values), ctypes.sizeof(values))
    _request(_GETREGSET, tid, kind, ctypes.addressof(vector))
    return list(values[: vector[1] // 8])


def set_registers(tid: int, new: list[int], kind: int = _GENERAL_REGISTERS) -> None:
    values = (ctypes.c_uint64 * len(new))(*new)
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(values), ctypes.sizeof(values))
    _request(_SETREGSET, tid, kind, ctypes.addressof(vector))


def _wait_for_stop(tid: int, seconds: float) -> int:
    """The signal that stopped it, _CALL_STOP or 0. Not waitpid, which could take the exit status of our own child."""
    info = (ctypes.c_int * 32)()
    deadline = time.monotonic() + seconds
    while True:
        try:
            _request(_GETSIGINFO, tid, 0, ctypes.addressof(info))
        except ProcessLookupError:
            if time.monotonic() > deadline:
                raise TimeoutError(f"thread {tid} did not stop") from None
            time.sleep(0.00005)
        else:
            return 0 if info[2] >> 8 == _EVENT_STOP else _CALL_STOP if info[2] == _CALL_STOP else int(info[0])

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
from typing import TypeVar

T = TypeVar("T")

_DETACH, _GETSIGINFO, _GETREGSET, _SETREGSET, _SEIZE, _INTERRUPT = 17, 0x4202, 0x4204, 0x4205, 0x4206, 0x4207
_EVENT_STOP = 128
_GENERAL_REGISTERS = 1
_STOP_WAIT_S = 1.0


class Stop:
    def __init__(self, signal: int) -> None:
        self.signal = signal  # Caught on its way to the thread, and passed on when the thread is let go.


def request(number: int, tid: int, address: int = 0, data: int = 0) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.ptrace(number, tid, ctypes.c_void_p(address), ctypes.c_void_p(data)) == -1:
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


@contextlib.contextmanager
def held(tid: int) -> Iterator[Stop]:
    """Only under `as_tracer`."""
    request(_SEIZE, tid)
    request(_INTERRUPT, tid)
    stop = Stop(wait_for_stop(tid))
    try:
        yield stop
    finally:
        request(_DETACH, tid, 0, stop.signal)


def wait_for_stop(tid: int) -> int:
    """The signal that the thread was about to take, or 0. Not waitpid, which could reap our own child's status."""
    info = (ctypes.c_int * 32)()
    deadline = time.monotonic() + _STOP_WAIT_S
    while time.monotonic() < deadline:
        try:
            request(_GETSIGINFO, tid, 0, ctypes.addressof(info))
        except ProcessLookupError:
            time.sleep(0.00005)
        else:
            return 0 if info[2] >> 8 == _EVENT_STOP else int(info[0])
    raise TimeoutError(f"thread {tid} did not stop")


def registers(tid: int) -> list[int]:
    """In the order of the kernel's user_regs_struct."""
    values = (ctypes.c_uint64 * 64)()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(values), ctypes.sizeof(values))
    request(_GETREGSET, tid, _GENERAL_REGISTERS, ctypes.addressof(vector))
    return list(values[: vector[1] // 8])


def set_registers(tid: int, new: list[int]) -> None:
    values = (ctypes.c_uint64 * len(new))(*new)
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(values), ctypes.sizeof(values))
    request(_SETREGSET, tid, _GENERAL_REGISTERS, ctypes.addressof(vector))

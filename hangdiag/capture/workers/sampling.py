"""A running thread's registers and stack, copied by the kernel in a timer interrupt. The thread is not paused."""

from __future__ import annotations

import ctypes
import mmap
import os
import select
import struct
from typing import NamedTuple

_ARM = os.uname().machine == "aarch64"
_PERF_EVENT_OPEN = 241 if _ARM else 298
_SOFTWARE, _TASK_CLOCK, _CLOSE_ON_EXEC = 1, 1, 8
_USER_REGISTERS_AND_STACK = 1 << 12 | 1 << 13
_EXCLUDE_KERNEL = 1 << 5
_RECORD_SAMPLE, _ABI_64 = 9, 2
_PERIOD_NS = 100_000
_STACK_BYTES = 65_528  # The most that a record holds.
_RING_BYTES = 1 << 17
_REGISTER_MASK, _REGISTER_COUNT = ((1 << 33) - 1, 33) if _ARM else (0xFF01FF, 17)
# Where a record keeps each DWARF register.
_DWARF_ORDER = range(32) if _ARM else (0, 3, 2, 1, 4, 5, 6, 7, *range(9, 17), 8)
_SP, _PC = (31, 32) if _ARM else (7, 8)
_libc = ctypes.CDLL(None, use_errno=True)


class Sample(NamedTuple):
    sp: int
    pc: int
    registers: list[int]  # In DWARF's order.
    stack: bytes  # From `sp` upwards.


def sample(tid: int, seconds: float) -> Sample | None:
    """None if the thread did not run in that time. Raises OSError where perf_event_open is refused."""
    try:
        event = _open(tid, 0)
    except PermissionError:  # An ordinary user may sample only the moments that a thread spends in user mode.
        event = _open(tid, _EXCLUDE_KERNEL)
    with open(event, "rb", buffering=0), mmap.mmap(event, mmap.PAGESIZE + _RING_BYTES) as ring:
        poller = select.poll()
        poller.register(event, select.POLLIN)
        poller.poll(seconds * 1000)
        return _first_sample(ring[mmap.PAGESIZE :])


def _open(tid: int, flags: int) -> int:
    attributes = ctypes.create_string_buffer(96)  # struct perf_event_attr
    struct.pack_into("IIQQQ", attributes, 0, _SOFTWARE, 96, _TASK_CLOCK, _PERIOD_NS, _USER_REGISTERS_AND_STACK)
    struct.pack_into("QI", attributes, 40, flags, 1)  # Wake us at the first record.
    struct.pack_into("QI", attributes, 80, _REGISTER_MASK, _STACK_BYTES)
    event: int = _libc.syscall(_PERF_EVENT_OPEN, attributes, *map(ctypes.c_long, (tid, -1, -1, _CLOSE_ON_EXEC)))
    if event < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return event


def _first_sample(records: bytes) -> Sample | None:
    kind, abi, *values, size = struct.unpack_from(f"I4xQ{_REGISTER_COUNT}QQ", records)
    if (kind, abi) != (_RECORD_SAMPLE, _ABI_64) or not size:
        return None
    start = 8 * (_REGISTER_COUNT + 3)
    (filled,) = struct.unpack_from("Q", records, start + size)
    return Sample(values[_SP], values[_PC], [values[i] for i in _DWARF_ORDER], records[start : start + filled])

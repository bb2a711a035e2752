"""What capture asks of an operating system. None of it pauses a process."""

import os
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from hangdiag.model import Gap, Process, ProcessId, ThreadId

HOST = os.uname().nodename


def process_id(pid: int) -> ProcessId:
    return f"{HOST}/{pid}"


def thread_id(pid: int, tid: int | str) -> ThreadId:
    return f"{HOST}/{pid}/{tid}"


class Counters(NamedTuple):
    """One thread's running totals. They do not change at all while it is blocked."""

    cpu_s: float
    wakeups: int
    io_bytes: int


class System(Protocol):
    def descendants(self, pid: int) -> list[int]:
        """Everything below a process, parents first."""

    def counters(self, pid: int) -> dict[int, Counters]:
        """By tid; empty once the process is gone."""

    def read_processes(self, pids: Sequence[int]) -> tuple[list[Process], list[Gap]]:
        """Threads, system calls and open files, but no stacks. Processes that are gone are left out."""

    def holders(self, keys: Collection[str], known: Collection[int]) -> list[int]:
        """Other processes, not among the known ones, that have open a file with one of these keys."""

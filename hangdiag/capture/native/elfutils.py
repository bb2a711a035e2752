"""The unwinder inside the pystack wheel, given copies of the stacks.

hangdiag makes the copies itself, so Yama allows it for any descendant, and a blocked thread is seldom even paused.
"""

import os
import time
from typing import Any

from hangdiag.capture.native.collector import Stacks, Terms, stacks_from
from hangdiag.capture.native.pystack import pystack_folder
from hangdiag.capture.worker import Worker
from hangdiag.capture.workers import proc, stack_copies
from hangdiag.capture.workers.channel import Failure


class Elfutils:
    name = "elfutils"
    processes_per_worker = 16

    def __init__(self, terms: Terms) -> None:
        if os.uname().machine not in ("x86_64", "aarch64"):
            raise Failure("unsupported", f"the registers of {os.uname().machine} are not known")
        self._terms = terms
        self._worker = Worker("elfutils_stacks", str(next(pystack_folder().glob("_pystack*.so"))), sudo=terms.sudo)

    def stacks(self, pid: int, deadline: float) -> Stacks:
        stacks, partial = self._unwind(pid, self._copy("copy_blocked", pid, deadline=deadline), deadline)
        if rest := [tid for tid in proc.tids(pid) if tid in partial or tid not in stacks]:
            seconds = (deadline - time.monotonic()) / 2
            copies = self._copy("copy_paused", pid, rest, self._terms.ending, seconds, deadline=deadline)
            stacks |= self._unwind(pid, copies, deadline)[0]
        return stacks

    def close(self) -> None:
        self._worker.close()

    def _copy(self, method: str, *arguments: object, deadline: float) -> Any:
        if self._terms.sudo:
            return self._worker.ask(method, *arguments, deadline=deadline)
        return getattr(stack_copies, method)(*arguments)

    def _unwind(self, pid: int, copies: list[stack_copies.StackCopy], deadline: float) -> tuple[Stacks, set[int]]:
        if not copies:
            return {}, set()
        memory = [] if self._terms.sudo else [os.open(f"/proc/{pid}/mem", os.O_RDONLY)]
        try:
            reply = self._worker.ask("unwind", pid, copies, deadline=deadline, descriptors=memory)
        finally:
            for descriptor in memory:
                os.close(descriptor)
        return stacks_from(reply["stacks"]), set(reply["partial"])

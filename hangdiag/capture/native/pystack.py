"""pystack: adds inlined frames and source lines, but pauses the whole process while it reads them."""

import importlib.util
from pathlib import Path

from hangdiag.capture.native.collector import Stacks, Terms, stacks_from
from hangdiag.capture.native.yama import admit_collectors
from hangdiag.capture.system.worker_client import Worker
from hangdiag.capture.workers.channel import Failure


def pystack_folder() -> Path:
    spec = importlib.util.find_spec("pystack")
    if not spec or not spec.origin:
        raise Failure("missing", "pystack is not installed", "Run `pip install pystack` (Linux only).")
    return Path(spec.origin).parent


class Pystack:
    name = "pystack"
    processes_per_worker = 1

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._worker = Worker("pystack_stacks", str(pystack_folder().parent), sudo=terms.sudo)

    def stacks(self, pid: int, deadline: float) -> Stacks:
        if self._terms.ending and not self._terms.sudo:
            admit_collectors(pid)
        return stacks_from(self._worker.ask_attached("stacks", pid, self._terms.ending, deadline=deadline))

    def close(self) -> None:
        self._worker.close()

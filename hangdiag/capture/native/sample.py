"""macOS's `sample`. It suspends threads without a signal, so no system call is cut short."""

import tempfile
import time
from pathlib import Path

from hangdiag.capture.native.collector import Stacks, Terms
from hangdiag.capture.system.base import process_id
from hangdiag.capture.system.tools import run_tool
from hangdiag.capture.workers.channel import Failure
from hangdiag.traces.formats.sample import read_sample


class Sample:
    name = "sample"
    processes_per_worker = 1

    def __init__(self, terms: Terms) -> None:
        self._sudo = terms.sudo

    def stacks(self, pid: int, deadline: float) -> Stacks:
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, "sample.txt")
            output.touch()  # So that it stays ours under sudo.
            command = ["sample", str(pid), "1", "100", "-mayDie", "-file", str(output)]
            result = run_tool(command, deadline - time.monotonic(), sudo=self._sudo)
            threads = read_sample(output.read_text(errors="replace"), process_id(pid))
        if not threads:
            message = result.stderr.strip().rpartition("\n")[2]
            raise Failure("denied" if "cannot examine" in result.stderr else "failed", message or "no output")
        main_first = sorted(threads, key=lambda thread: not thread.is_main)
        return {thread.tid: thread.native for thread in main_first if thread.tid and thread.native}

    def close(self) -> None:
        """It keeps nothing between processes."""

"""Native stacks through pystack's Python API."""

from __future__ import annotations

import sys
from typing import Any

from hangdiag.capture.workers import guard, hazards
from hangdiag.capture.workers.channel import Failure


class Service:
    def __init__(self, packages_folder: str) -> None:
        sys.path.append(packages_folder)

    def stacks(self, pid: int, ending: bool) -> dict[int, list[tuple[Any, ...]]]:
        from pystack.engine import NativeReportingMode, get_process_threads

        hazards.require_pausable(pid, ending)
        with guard.visiting(pid):
            try:
                threads = get_process_threads(pid, native_mode=NativeReportingMode.ALL)
            except Exception as error:
                raise Failure("denied" if "not permitted" in str(error) else "failed", str(error)) from error
        return {
            thread.tid: [
                (frame.symbol, frame.library, frame.path if frame.linenumber else None, frame.linenumber)
                for frame in reversed(thread.native_frames)
            ]
            for thread in threads
            if thread.tid
        }

"""Let pystack and LLDB, which are hangdiag's children, into a descendant when Yama admits only ancestors."""

import contextlib
import os

from hangdiag.capture.native.inject import can_inject, exported, inject
from hangdiag.capture.system.permissions import may_trace_anything, ptrace_scope
from hangdiag.capture.workers import proc
from hangdiag.capture.workers.channel import Failure

_PR_SET_PTRACER = 0x59616D61


def admit_collectors(pid: int) -> None:
    """Only for a tree that is about to be ended. Where it cannot be done, the collector reports the refusal."""
    if ptrace_scope() == 1 and not may_trace_anything() and can_inject():
        with contextlib.suppress(OSError, Failure):
            (prctl,) = exported(pid, r"/(libc[.-]|ld-musl)", ["prctl"])
            inject(pid, proc.tids(pid), lambda thread: thread.call(prctl, _PR_SET_PTRACER, os.getpid()), ending=True)

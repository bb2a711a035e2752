"""Starts the watcher of one pytest process, and sends it messages: one JSON object a line, down a pipe."""

import contextlib
import os
import subprocess
import sys
import threading

# Bound now, because tests patch these.
from json import dumps
from os import write
from typing import Any

import hangdiag
from hangdiag.watch import prctl

# The working folder is the user's, and must not shadow our imports.
_BOOTSTRAP = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv[1]]\n"
    "from hangdiag.integrations.pytest_watcher import main; main(*map(int, sys.argv[2:]))"
)


class Link:
    def __init__(self) -> None:
        source, sink = os.pipe()
        self._sink: int | None = sink
        self._lock = threading.Lock()
        package_parent = os.path.dirname(os.path.dirname(hangdiag.__file__))
        watcher = [sys.executable, "-c", _BOOTSTRAP, package_parent, str(os.getpid()), str(source)]
        # The shell exits at once, so the watcher is no child of ours: a test that waits for every child would hang.
        shell = ["/bin/sh", "-c", '"$@" >/dev/null & echo $!', "sh", *watcher]
        self._watcher_pid = int(subprocess.check_output(shell, pass_fds=[source], start_new_session=True))
        os.close(source)
        prctl.allow_reader(self._watcher_pid)
        os.register_at_fork(after_in_child=self._after_fork)

    def send(self, kind: str, **fields: Any) -> None:
        """A watcher that has gone is no reason to fail a test."""
        if self._sink is None:
            return
        data = dumps({"kind": kind, **fields}, default=str, skipkeys=True).encode() + b"\n"
        with self._lock:
            try:
                while data:
                    data = data[write(self._sink, data) :]
            except OSError:
                self._sink = None

    def close(self) -> None:
        if self._sink is not None:
            with contextlib.suppress(OSError):
                os.close(self._sink)
            self._sink = None

    def _after_fork(self) -> None:
        self.close()
        prctl.allow_reader(self._watcher_pid)

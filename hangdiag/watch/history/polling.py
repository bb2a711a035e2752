"""Keeps a Lineage by comparing looks, where the kernel sends no events. It misses what lives between two looks."""

import contextlib
import fcntl
import os
import struct
import sys
import time
from collections.abc import Callable, Iterable

import psutil

from hangdiag.capture.workers import proc
from hangdiag.watch.children import children_of, is_unexecuted_fork, thread_ids
from hangdiag.watch.history.lineage import Lineage
from hangdiag.watch.tree import read_or

_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 8
_PIDFD_INFO = struct.Struct("=Q52xi")
_MOST_PIDFDS = 128


class Poller:
    def __init__(self, lineage: Lineage, roots: Callable[[], Iterable[int]]) -> None:
        """`roots` gives members that may have no parent in the tree."""
        self.processes: dict[int, psutil.Process] = {}
        self._lineage = lineage
        self._roots = roots
        self._pidfds: dict[int, int] = {}
        self._zombies: set[int] = set()

    def look(self, *, note_forks: bool = True) -> None:
        members = self._lineage.members
        for pid in self.processes.keys() - members.keys():
            self._forget(pid)
        for pid in list(members):
            self._update(pid)
        found: dict[int, int | None] = {**dict.fromkeys(self._roots()), **children_of(members)}
        self._zombies &= found.keys()
        while found := {pid: parent for pid, parent in found.items() if self._is_new(pid)}:
            found = {**children_of([pid for pid, parent in found.items() if self._add(pid, parent, note_forks)])}

    def _is_new(self, pid: int) -> bool:
        return pid not in self._lineage.members and pid not in self._zombies and pid != self._lineage.own_pid

    def _add(self, pid: int, parent: int | None, note_forks: bool) -> bool:
        try:
            name = self._process(pid).name()
        except psutil.Error:
            return False
        self._lineage.found(pid, parent, name, thread_ids(pid))
        if note_forks and parent and is_unexecuted_fork(pid):
            self._lineage.forked(parent, pid, time.monotonic())
        return True

    def _process(self, pid: int) -> psutil.Process:
        if pid not in self.processes:
            self.processes[pid] = psutil.Process(pid)
            if sys.platform == "linux" and len(self._pidfds) < _MOST_PIDFDS:
                with contextlib.suppress(OSError, AttributeError):  # Some builds of Python lack the function.
                    self._pidfds[pid] = os.pidfd_open(pid)
        return self.processes[pid]

    def _update(self, pid: int) -> None:
        lineage, now, tids = self._lineage, time.monotonic(), thread_ids(pid)
        member = lineage.members[pid]
        try:
            process = self._process(pid)
            gone = not process.is_running()
            zombie = not gone and len(tids) <= 1 and process.status() == psutil.STATUS_ZOMBIE
        except psutil.Error as error:
            gone, zombie = isinstance(error, psutil.NoSuchProcess), False
        if gone or zombie:
            stat = read_or(None, lambda: proc.stat(pid)) if zombie else None
            lineage.exited(pid, now, int(stat[proc.EXIT_CODE]) if stat else self._collected_status(pid))
            self._forget(pid)
            self._zombies.update([pid] if zombie else [])
            return
        for tid in tids:
            lineage.thread_started(pid, tid)
        for tid in member.threads.keys() - tids if tids else ():
            lineage.thread_ended(pid, tid, now)
        if member.fork and tids and not is_unexecuted_fork(pid):
            member.fork = None

    def _collected_status(self, pid: int) -> int | None:
        """From Linux 6.15 a pidfd remembers the status after the parent has taken it."""
        with contextlib.suppress(KeyError, OSError):
            answer = fcntl.ioctl(self._pidfds[pid], _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
            known, status = _PIDFD_INFO.unpack(answer)
            return int(status) if known & _PIDFD_INFO_EXIT else None
        return None

    def _forget(self, pid: int) -> None:
        self.processes.pop(pid, None)
        if pid in self._pidfds:
            os.close(self._pidfds.pop(pid))

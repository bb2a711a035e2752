"""One passive look at a whole process tree. Nothing here pauses a process."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import psutil
from msgspec.structs import replace

from hangdiag.capture.python.cpython.digest import Digest
from hangdiag.capture.python.interpreters import Interpreters, with_libraries, with_py_spy_stacks
from hangdiag.capture.ranks import Ranks
from hangdiag.capture.system import sudo as privileged
from hangdiag.capture.system.base import HOST, Counters, System, process_id, thread_id
from hangdiag.capture.system.outsiders import with_outsiders
from hangdiag.capture.system.procfs.audit import checked_audit
from hangdiag.capture.system.procfs.system import ProcfsSystem
from hangdiag.model import Gap, Process, ProcessId, Thread, ThreadId
from hangdiag.model.audit import with_assumed_audits

PROCESS_DEADLINE_S = 10.0


@dataclass(slots=True)
class _Reading:
    process: Process
    gaps: list[Gap] = field(default_factory=list)
    counters: dict[int, Counters] = field(default_factory=dict)
    digests: dict[ThreadId, Digest] = field(default_factory=dict)


@dataclass(slots=True)
class Look:
    at: float  # time.monotonic()
    processes: list[Process]
    gaps: list[Gap]
    counters: dict[ThreadId, Counters]
    digests: dict[ThreadId, Digest]  # Of the threads that may have moved.


class Observer:
    def __init__(self, root_pid: int, *, adopter_pid: int | None = None, sudo: bool = False) -> None:
        self.root_pid, self._adopter_pid, self._sudo = root_pid, adopter_pid, sudo
        if sudo:
            privileged.allow_sudo()
        self._ignored = {os.getpid()}
        self._readings: dict[int, _Reading] = {}
        self._first_parents: dict[tuple[int, float | None], str | None] = {}
        self._overdue: dict[int, threading.Thread] = {}
        self._interpreters = Interpreters(sudo=sudo)
        self._ranks = Ranks()
        self._procfs = ProcfsSystem() if sys.platform == "linux" and not os.environ.get("HANGDIAG_NO_PROCFS") else None
        self._system = self._procfs or _portable_system()

    def ignore(self, pids: Iterable[int]) -> None:
        self._ignored.update(pids)

    def look(self, *, thorough: bool = False) -> Look:
        """`thorough` also searches outside the tree for whoever has the far end of what the tree waits on."""
        pids = self._tree()
        at = time.monotonic()
        readings = self._read(pids)
        self._readings = readings
        self._interpreters.keep_only(readings)
        processes = self._with_orphans_marked([reading.process for reading in readings.values()])
        processes = self._ranks.assign(processes)
        if self._procfs:
            processes = self._procfs.with_sockets(processes)
        if thorough:
            processes = [*map(with_libraries, processes)] if self._procfs else processes
            processes = with_outsiders(processes, self._system, self._read_outsider, self._ignored)
            privileged.release()
        return Look(
            at,
            processes,
            [gap for reading in readings.values() for gap in reading.gaps],
            {thread_id(pid, tid): each for pid, reading in readings.items() for tid, each in reading.counters.items()},
            {thread: digest for reading in readings.values() for thread, digest in reading.digests.items()},
        )

    def audited(self, processes: Sequence[Process]) -> list[Process]:
        """Check the processes of a thorough look for whatever could yet end their deadlock."""
        if not self._procfs:
            return list(processes)
        tree, found = [process_id(pid) for pid in self._tree()], dict[ProcessId, Process]()

        def audit_all() -> None:
            for process in with_assumed_audits(processes):
                audit = checked_audit(process, self._interpreters.audit)
                if audit and process.pid == self.root_pid:
                    below = {each.id for each in processes if each.parent in tree}
                    orphans = [id for id in tree[1:] if id not in below]
                    audit = replace(audit, children=(*audit.children, *orphans))
                found[process.id] = replace(process, audit=audit)

        _run_until(audit_all, PROCESS_DEADLINE_S)
        return [found.get(process.id, process) for process in processes]

    def counters(self, pid: int, tid: int) -> Counters | None:
        return self._procfs.thread_counters(pid, tid) if self._procfs else self._system.counters(pid).get(tid)

    def digest(self, pid: int, tid: int) -> Digest | None:
        return self._interpreters.digest(pid, tid) if self._procfs else None

    def _tree(self) -> list[int]:
        pids = [self.root_pid, *self._system.descendants(self._adopter_pid or self.root_pid)]
        # What our helpers started is not the job's either, unless the job itself runs below them.
        ignored = {*self._ignored, privileged.helper_pid()}
        helpers = [pid for pid in pids if pid in ignored and pid != self.root_pid]
        left_out = {*helpers, *(each for pid in helpers for each in self._system.descendants(pid))}
        return [pid for pid in dict.fromkeys(pids) if pid not in left_out]

    def _read(self, pids: list[int]) -> dict[int, _Reading]:
        counters = {pid: self._system.counters(pid) for pid in pids}
        known = {pid: self._readings[pid] for pid in pids if pid in self._readings}
        fresh = {pid: old for pid, old in known.items() if _is_unchanged(old, counters[pid], counters)}
        stale = [pid for pid in pids if pid not in fresh]
        if self._procfs:
            for pid in stale:
                before = known[pid].counters if pid in known else {}
                moving = [tid for tid, now in counters[pid].items() if before.get(tid) != now]
                if reading := self._read_in_time(pid, moving):
                    fresh[pid] = reading
        else:
            processes, gaps = self._system.read_processes(stale)
            for process in processes:
                process, more = with_py_spy_stacks(process, self._sudo)
                fresh[process.pid or 0] = _Reading(process, gaps + more)
                gaps = []
        for pid, reading in fresh.items():
            reading.counters = counters[pid]
        return {pid: fresh[pid] for pid in pids if pid in fresh}

    def _read_process(self, pid: int, moving: list[int]) -> _Reading | None:
        processes, gaps = self._system.read_processes([pid])
        if not processes:
            return None
        process, more, digests = self._interpreters.read(processes[0], moving)
        return _Reading(process, gaps or more, digests=digests)

    def _read_in_time(self, pid: int, moving: list[int]) -> _Reading | None:
        """Reading a process blocks for as long as one of its threads is stuck in the kernel holding its memory map."""
        result: list[_Reading | None] = []
        if not (pid in self._overdue and self._overdue[pid].is_alive()):
            self._overdue[pid] = _run_until(lambda: result.append(self._read_guarded(pid, moving)), PROCESS_DEADLINE_S)
        if result:
            del self._overdue[pid]
            return result[0]
        parent, state = None, None
        with suppress(psutil.Error):  # These come from `stat`, which never blocks.
            seen = psutil.Process(pid)
            parent, state = process_id(seen.ppid()), seen.status()
        main = Thread(id=thread_id(pid, pid), tid=pid, is_main=True, state="disk" if state == "disk-sleep" else None)
        process = Process(id=process_id(pid), pid=pid, host=HOST, parent=parent, threads=(main,))
        detail = f"the kernel did not answer for this process in {PROCESS_DEADLINE_S:.0f} s"
        return _Reading(process, [Gap(source="procfs", reason="timed-out", detail=detail, process=process.id)])

    def _read_guarded(self, pid: int, moving: list[int]) -> _Reading | None:
        try:
            return self._read_process(pid, moving)
        except Exception as error:  # One odd process must not cost the others.
            process = Process(id=process_id(pid), pid=pid, host=HOST)
            detail = f"{type(error).__name__}: {error}"
            return _Reading(process, [Gap(source="memory", reason="failed", detail=detail, process=process.id)])

    def _with_orphans_marked(self, processes: list[Process]) -> list[Process]:
        keys = [(process.pid or 0, process.started) for process in processes]
        earlier = self._first_parents
        self._first_parents = {
            key: earlier.get(key, process.parent) for key, process in zip(keys, processes, strict=True)
        }
        adopter = process_id(self._adopter_pid) if self._adopter_pid else None
        return [
            replace(process, orphan=True)
            if process.pid != self.root_pid
            and (process.parent == adopter or process.parent != self._first_parents[key])
            else process
            for key, process in zip(keys, processes, strict=True)
        ]

    def _read_outsider(self, pid: int) -> Process | None:
        reading = self._read_in_time(pid, []) if self._procfs else None
        return reading.process if reading else None


def _portable_system() -> System:
    from hangdiag.capture.system.portable import PortableSystem

    return PortableSystem()


def _run_until(work: Callable[[], None], seconds: float) -> threading.Thread:
    thread = threading.Thread(target=work, name="reader", daemon=True)
    thread.start()
    thread.join(seconds)
    return thread


def _is_unchanged(old: _Reading, now: dict[int, Counters], tree: dict[int, dict[int, Counters]]) -> bool:
    """A process whose threads have not run is as it was, but for its timers and its parent."""
    process = old.process
    parent = (process.parent or "").rpartition("/")[2]
    counting_down = any(thread.syscall and thread.syscall.remaining_s for thread in process.threads)
    has_parent = parent.isdigit() and (bool(tree.get(int(parent))) or int(parent) == os.getpid())
    return bool(now) and old.counters == now and not counting_down and (has_parent or process.pid == next(iter(tree)))

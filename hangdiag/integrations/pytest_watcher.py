"""The process that watches one pytest process from outside, and so needs neither its GIL nor its signals."""

import contextlib
import json
import math
import os
import select
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from msgspec.structs import replace

from hangdiag.capture.system.base import process_id, thread_id
from hangdiag.integrations.pytest_junit import ResultsSoFar
from hangdiag.model import Diagnosis, RunningTest, Snapshot
from hangdiag.watch.console import say, say_internal_error, spell_duration
from hangdiag.watch.history import kernel as history_kernel
from hangdiag.watch.history.history import History
from hangdiag.watch.investigation import Investigation
from hangdiag.watch.settings import Settings, load_signatures
from hangdiag.watch.stall_detector import StallDetector
from hangdiag.watch.tree import Tree
from hangdiag.watch.watch_thread import CAPTURE_PATIENCE_S, Request, WatchThread

_TEST_PHASES = ("setup", "call", "teardown")
_DEBUGGERS = ("bdb", "pdb", "ipdb", "pudb", "pydevd", "_pydevd_bundle", "debugpy")
_HEARTBEAT_S = 1.0


class _Phase(NamedTuple):
    test: RunningTest
    began: float


def main(pid: int, source: int) -> None:
    try:
        _PytestWatcher(psutil.Process(pid), source).run()
    except psutil.NoSuchProcess:
        pass
    except Exception as error:
        say_internal_error(error, "; the tests go on, but are no longer watched")
    os._exit(0)


class _PytestWatcher:
    def __init__(self, target: psutil.Process, source: int) -> None:
        self._target = target
        self._source = source
        self._unread = b""
        self._connected = True
        self._alarm, self._alarm_input = os.pipe()
        self._history = History(target.pid, history_kernel.subscribe())
        self._settings = Settings()
        self._phase: _Phase | None = None  # None while pytest is expected to wait.
        self._limits: dict[str, Any] = {}  # The running test's marker.
        self._terms: tuple[float, int] | None = None  # The stall limit, and the thread that runs the tests.
        self._deadline = math.inf
        self._results: ResultsSoFar | None = None
        self._verdict_file: str | None = None
        self._watcher: WatchThread | None = None

    def run(self) -> None:
        while self._connected:
            self._wait(self._deadline)
            watcher, phase = self._watcher, self._phase
            if watcher and watcher.fatal_stall:
                self._conclude(watcher, watcher.fatal_stall)
                watcher.fatal_stall = None
            elif watcher and phase and self._connected and time.monotonic() >= self._deadline:
                self._conclude(watcher, watcher.request("timeout", ending=True))
        if self._watcher:
            self._watcher.finish(_HEARTBEAT_S)

    def _wait(self, until: float) -> None:
        poller = select.poll()
        for descriptor in (self._alarm, self._source) if self._connected else (self._alarm,):
            poller.register(descriptor, select.POLLIN)
        ready = poller.poll(1000 * min(max(until - time.monotonic(), 0), _HEARTBEAT_S))
        for descriptor, _ in ready:
            data = os.read(descriptor, 1 << 20)
            if descriptor == self._source:
                self._connected = bool(data)
                *lines, self._unread = (self._unread + data).split(b"\n")
                for line in lines:
                    self._receive(**json.loads(line))
        # A child forked by native code can keep the pipe open.
        if not ready and not self._target.is_running():
            self._connected = False

    def _receive(self, kind: str, **fields: Any) -> None:
        if kind == "settings":
            values = fields["values"]
            self._settings = Settings(signatures=load_signatures(values.pop("rules", ())), **values)
        elif kind == "phase":
            self._enter(**fields)
        elif kind == "rest":
            self._phase, self._deadline = None, math.inf
        elif kind == "worker":
            self._verdict_file = fields["verdict_file"]
        elif kind == "junit":
            self._results = ResultsSoFar(fields["arguments"])
        elif kind == "junit-written":
            self._results = None
        elif kind == "result" and self._results:
            self._results.add(fields["report"])

    def _enter(self, phase: str, name: str, tid: int, **limits: Any) -> None:
        if phase not in ("call", "teardown"):
            self._limits = limits
            self._restart_timeout()
        before, self._terms = self._terms, (self._limits.get("stall", self._settings.stall), tid)
        self._watcher = self._watcher or WatchThread(self._build_investigation, self._wake, lambda: self._phase is None)
        self._watcher.kill_after_flag = "--hangdiag-kill-after"
        self._watcher.note_progress()
        if before and before != self._terms:
            self._watcher.rebuild()
        test = RunningTest(name=name, phase=phase, process=process_id(self._target.pid))
        self._phase = _Phase(test, time.monotonic())

    @property
    def _timeout(self) -> float:
        return self._limits.get("timeout", self._settings.timeout) or math.inf

    def _restart_timeout(self) -> None:
        self._deadline = time.monotonic() + self._timeout

    def _wake(self) -> None:
        os.write(self._alarm_input, b"!")

    def _conclude(self, watcher: WatchThread, request: Request) -> None:
        hung, due = self._phase, time.monotonic() + CAPTURE_PATIENCE_S
        while not request.done and time.monotonic() < due:
            self._wait(due)
        if not request.done:
            watcher.give_up(request)
        if hung and self._connected and self._phase and self._phase.test.name == hung.test.name:
            if request.is_called_off:
                self._restart_timeout()
            else:
                self._end(hung, request)
        elif hung and request.diagnosis:
            say(f"{hung.test.name} finished while it was being diagnosed, so nothing is ended")

    def _end(self, hung: _Phase, request: Request) -> None:
        reason = "stalled" if request.trigger == "stall" else f"reached its timeout of {spell_duration(self._timeout)}"
        if request.is_overdue:
            reason = f"stayed stalled for --hangdiag-kill-after {spell_duration(self._settings.kill_after or 0)}"
        ending = f"{hung.test.name} ({hung.test.phase}) {reason}"
        try:
            self._leave_word(hung, request.diagnosis, ending)
        except Exception as error:
            say_internal_error(error, " while saving the test results")
        say(f"ending {'the worker' if self._verdict_file else 'pytest'}: {ending}")
        for survivor in Tree(self._target.pid, remembered=self._history.processes()).end(self._settings.grace):
            say(survivor)
        self._connected = False

    def _leave_word(self, hung: _Phase, diagnosis: Diagnosis | None, ending: str) -> None:
        from hangdiag.report.terminal import plain_text

        text = plain_text(diagnosis) if diagnosis else f"hangdiag: {ending}"
        if self._results:
            self._results.write(hung.test, text, time.monotonic() - hung.began)
        if self._verdict_file:
            with contextlib.suppress(OSError):  # The controller may be on another machine.
                Path(self._verdict_file).write_text(f"{hung.test.phase}\n{text}", "utf-8")

    def _build_investigation(self) -> Investigation:
        settings = self._settings
        stall_s, tid = self._terms or (settings.stall, self._target.pid)
        detector = StallDetector(self._target.pid, stall_s=stall_s, history=self._history.events, sudo=settings.sudo)
        if sys.platform == "linux":  # Elsewhere capture numbers threads in its own way.
            detector.goals = (thread_id(self._target.pid, tid),)
        return Investigation(detector, settings, sys.stderr, in_job_log=True, amend=self._amend, is_no_hang=_is_no_hang)

    def _amend(self, snapshot: Snapshot) -> Snapshot:
        phase = self._phase
        return replace(snapshot, test=phase.test if phase else None)


def _is_no_hang(diagnosis: Diagnosis) -> bool:
    """Somebody is at a debugger's prompt; or a test's timeout ran out in a slow import, which is no test."""
    snapshot = diagnosis.snapshot
    if diagnosis.verdict == "progressing" and not (snapshot.test and snapshot.test.phase in _TEST_PHASES):
        return True
    return any(
        frame.name in ("interaction", "do_wait_suspend") and (frame.module or "").partition(".")[0] in _DEBUGGERS
        for process in snapshot.processes
        for thread in process.threads
        for frame in thread.python or ()
    )

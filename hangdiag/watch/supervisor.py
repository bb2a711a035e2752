"""`hangdiag run`: the main thread. It handles signals, exits and the deadline, and never reads the job's memory."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

from hangdiag.watch import history_kernel, prctl
from hangdiag.watch.children import adopted_children, children_of
from hangdiag.watch.console import say, say_internal_error, spell_duration
from hangdiag.watch.launch import LaunchError, launch, reap
from hangdiag.watch.settings import Settings
from hangdiag.watch.signals import CANCELS, PASSED_ON, Signals, die_of, has_terminal

if TYPE_CHECKING:
    from hangdiag.watch.coordinator import Coordinator
    from hangdiag.watch.history import History
    from hangdiag.watch.nodes.board import Board
    from hangdiag.watch.relay import Relay
    from hangdiag.watch.tree import Tree
    from hangdiag.watch.watcher import Request, Watcher

ENDED_BY_HANGDIAG = 124
WATCH_AFTER_S = 0.3  # A command that is over by then never pays for the watcher's imports.
_CANCEL_PATIENCE_S = 4.0  # GitHub sends its second signal after 7.5 s, and kills 2.5 s later.
_FIRST_LOOK_GRACE_S = 3.0  # On an overloaded machine, a late report is better than none.
_ONE_CANCEL_S = 15.0  # Signals this close together are one cancellation, and get one report.
_HEARTBEAT_S = 2.0
_LAUNCHER_VARIABLES = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "WORLD_SIZE", "PET_NNODES")


def supervise(command: Sequence[str], settings: Settings) -> NoReturn:
    try:
        supervisor = _Supervisor(command, settings)
    except LaunchError as error:
        say(str(error))
        sys.exit(error.status)
    code = supervisor.run()
    if code < 0:
        die_of(-code)
    # The watcher thread may be blocked, or half way through an import.
    os._exit(code if code >= 0 else 128 - code)


class _Supervisor:
    def __init__(self, command: Sequence[str], settings: Settings) -> None:
        self._settings = settings
        # Without a terminal the job gets a group of its own, so that a signal to ours leaves the evidence alive.
        self._own_group = not has_terminal()
        self._signals = Signals(shares_terminal=not self._own_group)
        self._relay = _start_relay(settings.progress)
        # `server & exec hangdiag ...` hands us children that are not the job's.
        self._strangers = set(children_of([os.getpid()]))
        self._adopts = prctl.adopt_orphans()
        self._connector = history_kernel.subscribe()
        self._started = time.monotonic()
        redirect = self._relay.channels if self._relay else {}
        self._pid = launch(command, own_group=self._own_group, redirect=redirect, prepare=self._signals.restore)
        self._deadline = self._started + (settings.timeout or math.inf)
        self._board = _join_other_nodes(command, settings.report_dir)
        self._status: int | None = None
        self._watcher: Watcher | None = None
        self._history: History | None = None
        self._cancels: list[int] = []
        self._cancelled_at = -math.inf

    def run(self) -> int:
        """The exit status; negative for a signal."""
        self._signals.listen()
        if self._relay:
            self._relay.listen(self._note_progress)
        while True:
            try:
                if (code := self._step()) is not None:
                    break
            except Exception as error:
                say_internal_error(error, "; the job goes on, but may no longer be watched")
                time.sleep(_HEARTBEAT_S)
        if self._board:
            self._board.leave(code)
        if self._relay:
            self._relay.drain()
        return code

    def _step(self) -> int | None:
        self._wait(min(self._deadline, math.inf if self._watcher else self._started + WATCH_AFTER_S))
        if self._watcher and self._watcher.fatal_stall:
            return self._end(self._watcher.fatal_stall)
        if self._status is not None:
            if self._watcher:
                self._watcher.finish(_CANCEL_PATIENCE_S)
            return os.waitstatus_to_exitcode(self._status)
        if time.monotonic() >= self._deadline:
            return self._end(None)
        if self._cancels:
            self._cancel()
        elif time.monotonic() >= self._started + WATCH_AFTER_S:
            self._watch()
        return None

    def _wait(self, until: float) -> None:
        """Sleep until something happens, and do what needs no capture."""
        received = self._signals.wait(min(until - time.monotonic(), _HEARTBEAT_S))
        if (status := reap(self._pid)) is not None and self._status is None:
            self._status = status
        for number in received:
            if number == signal.SIGCONT:
                self._note_progress()
            elif number == signal.SIGUSR1:
                self._watch().request("signal", ending=False)
            elif number in CANCELS and number not in self._signals.inherited_ignored:
                self._cancels.append(number)
            elif number in (*CANCELS, *PASSED_ON):
                self._pass_on(number)

    def _cancel(self) -> None:
        try:
            if not self._is_being_cancelled():
                due = time.monotonic() + _CANCEL_PATIENCE_S
                self._await(self._watch().request("signal", ending=False, due=due), due)
        finally:
            self._cancelled_at = time.monotonic()
            cancels, self._cancels = self._cancels, []
            for number in dict.fromkeys(cancels):
                self._pass_on(number)

    def _is_being_cancelled(self) -> bool:
        return time.monotonic() - self._cancelled_at < _ONE_CANCEL_S

    def _await(self, request: Request, due: float) -> None:
        watcher = self._watch()
        while not request.done and time.monotonic() < (
            until := due if watcher.has_draft else due + _FIRST_LOOK_GRACE_S
        ):
            self._wait(until)
            if self._cancels:
                due = min(due, time.monotonic() + _CANCEL_PATIENCE_S)
        if not request.done:
            watcher.give_up(request)

    def _pass_on(self, number: int) -> None:
        """To the command's process group, as a terminal would: a shell in front of the job passes nothing on."""
        if self._status is not None:
            return
        with contextlib.suppress(OSError):
            group = os.getpgid(self._pid)
            # A stopped process acts on no signal until it is continued.
            for each in (number, signal.SIGCONT) if number in CANCELS and self._has_stopped() else (number,):
                if group == self._pid:
                    os.killpg(group, each)
                else:
                    self._tree().signal_group(group, each)

    def _has_stopped(self) -> bool:
        import psutil

        with contextlib.suppress(psutil.Error):
            return any(process.status() == psutil.STATUS_STOPPED for process in self._tree().members())
        return False

    def _end(self, stall: Request | None) -> int | None:
        from hangdiag.watch.watcher import CAPTURE_PATIENCE_S

        request = stall
        try:
            due = time.monotonic() + CAPTURE_PATIENCE_S
            request = stall or self._watch().request("timeout", ending=True, due=due)
            self._await(request, due)
        except Exception as error:
            say_internal_error(error, " during the capture")
        if stall and stall.excused:
            self._watch().fatal_stall = None
            self._signals.wake()
            return None
        survivors = self._tree().end(reap=lambda: reap(self._pid))
        timeout = spell_duration(self._settings.timeout or 0)
        reason = f"it stalled (--on-stall {self._settings.on_stall})" if stall else f"it reached --timeout {timeout}"
        if not (request and request.is_another_nodes):
            say(f"ended the job: {reason}")
        for survivor in survivors:
            say(survivor)
        return ENDED_BY_HANGDIAG

    def _tree(self) -> Tree:
        from hangdiag.watch.tree import Tree

        return Tree(
            self._pid if self._status is None else None,
            adopter_pid=os.getpid() if self._adopts else None,
            group=self._pid if self._own_group else None,
            strangers=self._strangers,
            remembered=self._history.processes() if self._history and not self._adopts else (),
        )

    def _note_progress(self) -> None:
        if self._watcher:
            self._watcher.note_progress()

    def _watch(self) -> Watcher:
        from hangdiag.watch.watcher import Watcher

        if self._board and not self._watcher:
            from hangdiag.watch.nodes.watcher import NodeWatcher

            self._watcher = NodeWatcher(
                self._board, self._build_coordinator, self._signals.wake, self._is_being_cancelled
            )
        if not self._watcher:
            self._watcher = Watcher(self._build_coordinator, self._signals.wake, excused=self._is_being_cancelled)
        return self._watcher

    def _build_coordinator(self) -> Coordinator:
        from hangdiag.watch.coordinator import Coordinator
        from hangdiag.watch.history import History
        from hangdiag.watch.monitor import Monitor

        self._history = self._history or History(
            self._pid,
            self._connector,
            launched_at=self._started,
            orphans=lambda: set(adopted_children()) - self._strangers,
        )
        settings = self._settings
        monitor = Monitor(
            self._pid,
            stall_s=settings.stall,
            adopter_pid=os.getpid() if self._adopts else None,
            history=self._history.events,
            progress_pattern=settings.progress,
            sudo=settings.sudo,
        )
        monitor.ignore(self._strangers)
        if self._board:
            from hangdiag.watch.nodes.coordinator import NodeCoordinator

            return NodeCoordinator(monitor, settings, sys.stderr)
        return Coordinator(monitor, settings, sys.stderr, in_job_log=True)


def _join_other_nodes(command: Sequence[str], report_dir: str) -> Board | None:
    if not any(name in os.environ for name in _LAUNCHER_VARIABLES) and not any("--nnodes" in word for word in command):
        return None
    from hangdiag.watch.nodes.board import Board
    from hangdiag.watch.nodes.seat import find_seat

    try:
        return Board(report_dir, seat) if (seat := find_seat(command)) else None
    except OSError:  # This node is watched by itself. A report will say that the folder cannot be written.
        return None


def _start_relay(pattern: str | None) -> Relay | None:
    if pattern is None:
        return None
    from hangdiag.watch.relay import Relay

    return Relay(pattern)

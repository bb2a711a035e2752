"""The thread that watches and captures. It may block on a sick process, so nothing with a deadline runs in it."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from hangdiag.watch.console import say, say_internal_error

if TYPE_CHECKING:
    from hangdiag.model import Diagnosis, Trigger
    from hangdiag.watch.coordinator import Coordinator
    from hangdiag.watch.draft import Draft

CAPTURE_PATIENCE_S = 45.0
_RESTING_S = 0.25
_RETRY_S = 2.0
_SALVAGE_S = 3.0
_LEFT_RUNNING = "the job is left running, and is still being watched"


class Request:
    """A report that is owed."""

    def __init__(self, trigger: Trigger, *, ending: bool, due: float | None = None) -> None:
        self.trigger: Trigger = trigger
        self.ending = ending
        self.due = due
        self.done = False
        self.excused = False  # The capture found no reason to end the job after all.
        self.is_another_nodes = False  # Another hangdiag of the job has written the report, and says why it ends.
        self.diagnosis: Diagnosis | None = None


class Watcher:
    def __init__(
        self, build: Callable[[], Coordinator], wake: Callable[[], None], excused: Callable[[], bool] = lambda: False
    ) -> None:
        """`build` runs in the thread. `wake` says that there is news. No stall is looked for while `excused`."""
        self.fatal_stall: Request | None = None  # Set when --on-stall ends the job; do that once it is done.
        self._excused = excused
        self._build = build
        self._wake = wake
        self._coordinator: Coordinator | None = None
        self._requests: queue.SimpleQueue[Request] = queue.SimpleQueue()
        self._progressed = False
        self._outdated = False
        self._complained = False
        self._capturing = threading.Lock()
        threading.Thread(target=self._run, name="watcher", daemon=True).start()

    @property
    def has_draft(self) -> bool:
        return bool(self._coordinator and self._coordinator.has_draft)

    def rebuild(self) -> None:
        """Start afresh, because `build` would now give other limits."""
        self._outdated = True

    def note_progress(self) -> None:
        self._progressed = True

    def request(self, trigger: Trigger, *, ending: bool, due: float | None = None) -> Request:
        request = Request(trigger, ending=ending, due=due)
        self._requests.put(request)
        return request

    def give_up(self, request: Request) -> None:
        """Stop waiting for a request, and publish what there is."""
        request.done = True

        def salvage() -> None:
            if not (self._coordinator and self._coordinator.salvage(request.trigger)):
                say("the capture did not finish in time, so there is no report")

        # Even a write can block: on a dead network folder, or a stderr that nobody reads.
        thread = threading.Thread(target=salvage, name="salvage", daemon=True)
        thread.start()
        thread.join(_SALVAGE_S)

    def finish(self, patience_s: float) -> None:
        """Let a capture under way release its processes and complete its files, and start no other."""
        self._excused = lambda: True
        self._capturing.acquire(timeout=patience_s)

    def _run(self) -> None:
        wait_s = 0.0
        while True:
            try:
                request = self._requests.get(timeout=max(wait_s, 0))
            except queue.Empty:
                request = None
            try:
                wait_s = self._step(request)
            except Exception as error:
                self._recover(error, request or self.fatal_stall)
                wait_s = _RETRY_S
            for owed in (request, self.fatal_stall):
                if owed and not owed.done:
                    owed.done = True
                    self._wake()

    def _step(self, request: Request | None) -> float:
        if self._outdated:
            self._outdated, self._coordinator = False, None
        coordinator = self._coordinator = self._coordinator or self._build()
        if self._progressed:
            self._progressed = False
            coordinator.monitor.note_progress()
        if self.fatal_stall or (self._excused() and not request):
            return _RESTING_S
        if request and not request.done:
            with self._capturing:
                self._serve(coordinator, request)
        elif not request and coordinator.monitor.poll():
            with self._capturing:
                self._handle_stall(coordinator)
        return coordinator.monitor.due_in()

    def _serve(self, coordinator: Coordinator, request: Request) -> None:
        draft = coordinator.capture(request.trigger)
        request.excused = coordinator.excuses(draft.diagnosis)
        if not request.excused and any(process.state != "zombie" for process in draft.diagnosis.snapshot.processes):
            coordinator.deepen(draft, ending=request.ending, due=request.due)
            request.diagnosis = draft.diagnosis
            coordinator.publish(draft)
        coordinator.discard()

    def _handle_stall(self, coordinator: Coordinator) -> None:
        draft = None if self._has_moved_on() else coordinator.judge_stall()
        if draft and not self._has_moved_on():
            if coordinator.is_fatal(draft.diagnosis):
                self._report_fatal(coordinator, draft)
            elif coordinator.is_news(draft.diagnosis):
                coordinator.deepen(draft, ending=False)
                coordinator.publish(draft)
                say(_LEFT_RUNNING)
        coordinator.discard()

    def _report_fatal(self, coordinator: Coordinator, draft: Draft) -> None:
        # Announced first, so that the caller's patience covers the slow sources.
        request = self.fatal_stall = Request("stall", ending=True)
        self._wake()
        coordinator.deepen(draft, ending=True)
        request.diagnosis = draft.diagnosis
        request.excused = not coordinator.is_fatal(draft.diagnosis)
        coordinator.publish(draft)
        if request.excused:
            say(_LEFT_RUNNING)

    def _has_moved_on(self) -> bool:
        return self._progressed or self._excused()

    def _recover(self, error: Exception, owed: Request | None) -> None:
        if owed:
            say_internal_error(error, " during the capture")
            self.give_up(owed)
        elif not self._complained:
            self._complained = True
            say_internal_error(error, " while watching; the job goes on, but a stall may be missed")
        if self._coordinator:
            self._coordinator.discard()

"""Judges a stall for the whole job, and lets every node capture before any ends its processes."""

import contextlib
import math
import random
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from hangdiag.watch.countdown import Stall
from hangdiag.watch.investigation import Investigation
from hangdiag.watch.nodes.investigation import NodeInvestigation
from hangdiag.watch.nodes.mailbox import Mailbox
from hangdiag.watch.nodes.rounds import Question, Round, follow
from hangdiag.watch.watch_thread import Request, WatchThread

_SHORTEST_POLL_S, _LONGEST_POLL_S = 0.25, 1.0
_SAME_REQUEST_S = 3.0  # A signal sent to every node reaches them about this far apart.
_MOST_BACK_OFF = 16


class NodeWatchThread(WatchThread):
    def __init__(
        self,
        mailbox: Mailbox,
        build: Callable[[], Investigation],
        wake: Callable[[], None],
        is_resting: Callable[[], bool],
    ) -> None:
        self._mailbox = mailbox
        self._following = False
        self._reported_at = -math.inf
        self._ask_again_at = math.inf  # The node that this one waits for may die, and then it will not ask.
        self._back_off = 1
        super().__init__(build, wake, is_resting)

    def give_up(self, request: Request) -> None:
        if self._following:  # The report is the leader's to write.
            request.done = True
        else:
            super().give_up(request)

    def _step(self, request: Request | None) -> float:
        wait_s = super()._step(request)
        node = self._investigation
        assert isinstance(node, NodeInvestigation)
        if not self.fatal_stall and self._mailbox.is_summoned():
            with self._capturing, self._turn(node):
                pass
        elif not self.fatal_stall and not self._is_resting() and time.monotonic() >= self._ask_again_at:
            self._ask_again_at = math.inf
            if not node.detector.expects_progress and node.detector.quiet_s >= node.settings.stall:
                with self._capturing:
                    self._handle_stall(node)
        return min(wait_s, max(min(node.settings.stall / 10, _LONGEST_POLL_S), _SHORTEST_POLL_S))

    def _handle_stall(self, investigation: Investigation) -> None:
        assert isinstance(investigation, NodeInvestigation)
        if time.monotonic() - investigation.detector.quiet_s < self._reported_at:
            return  # This stall has had its report.
        with self._turn(investigation) as leads:
            if leads and not (investigation.round and investigation.another_node_works()):
                super()._handle_stall(investigation)
                self._back_off = min(2 * self._back_off, _MOST_BACK_OFF)

    def _handle_overdue(self, investigation: Investigation) -> None:
        assert isinstance(investigation, NodeInvestigation)
        with self._turn(investigation) as leads:
            if leads:
                super()._handle_overdue(investigation)

    def _serve(self, investigation: Investigation, request: Request) -> None:
        assert isinstance(investigation, NodeInvestigation)
        while not (request.done or self._is_served(request)):
            with self._turn(investigation, request) as leads:
                if leads:
                    return super()._serve(investigation, request)
        request.is_another_nodes = True
        return None

    def _is_served(self, request: Request) -> bool:
        is_ending = bool(self.fatal_stall and not self.fatal_stall.is_called_off)
        return is_ending or (not request.ending and time.monotonic() - self._reported_at < _SAME_REQUEST_S)

    @contextlib.contextmanager
    def _turn(self, node: NodeInvestigation, request: Request | None = None) -> Iterator[bool]:
        """True if this node leads. Otherwise it has just taken its part in another's round."""
        try:
            leads = self._mailbox.enter_round()
            round = Round(self._mailbox) if leads else None
        except OSError:  # The folder is gone, so each node is on its own.
            leads, round = True, None
        node.lead(round)
        if not leads:
            self._follow(node)
            yield False
            return
        judged_before = node.stall
        try:
            yield True
        finally:
            owed = self.fatal_stall or request
            ending = bool(owed and owed.ending and not owed.is_called_off)
            closing = Question(verb="close", ending=ending, reported=node.has_reported)
            if node.stall is not judged_before and node.countdown.runs_for(node.stall):
                closing = replace(closing, stalled_s=time.monotonic() - node.stall.began, spins=node.stall.spins)
            with contextlib.suppress(OSError):
                if round:
                    round.close(closing)
            self._close(node, closing)

    def _follow(self, node: NodeInvestigation) -> None:
        def answer(question: Question) -> bytes:
            if question.ending:
                self._expect_the_end()
            return node.answer(question)

        closing, self._following = None, True
        try:
            with contextlib.suppress(OSError):
                closing = follow(self._mailbox, answer)
        finally:
            self._following = False
            if closing and closing.stalled_s is not None:  # Every node counts, since the leader may exit.
                node.countdown.start(Stall(time.monotonic() - closing.stalled_s, closing.spins))
            if closing and closing.ending:
                self._expect_the_end()
            elif self.fatal_stall:
                self.fatal_stall.is_called_off = True
            self._close(node, closing or Question(verb="close"))

    def _expect_the_end(self) -> None:
        """Said early, so that ranks which fail when the first node ends do not decide this one's exit status."""
        if not self.fatal_stall:
            request = Request("stall", ending=True)
            request.is_another_nodes = True
            self.fatal_stall = request
            self._wake()

    def _close(self, node: NodeInvestigation, closing: Question) -> None:
        now, stall_s = time.monotonic(), node.settings.stall
        node.lead(None)
        if node.detector.expects_progress:
            self._back_off = 1
        self._reported_at = now if closing.reported else self._reported_at
        self._ask_again_at = math.inf if closing.reported else now + stall_s * self._back_off * random.uniform(1, 1.2)

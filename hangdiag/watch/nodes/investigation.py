"""The steps of a report, each taken on every node of the job."""

import contextlib
from typing import Any, TextIO

from msgspec.structs import replace

from hangdiag.model import Diagnosis, Snapshot, Trigger
from hangdiag.model.combine import combine
from hangdiag.report.stored import BadReport, encode, load_snapshot
from hangdiag.watch.draft import Draft
from hangdiag.watch.investigation import Investigation
from hangdiag.watch.nodes.rounds import Question, Round
from hangdiag.watch.settings import Settings
from hangdiag.watch.sources import SOURCES, Query, Source
from hangdiag.watch.stall_detector import StallDetector

ANSWER_PATIENCE_S = 15.0
_HURRIED_PATIENCE_S = 4.0  # After a signal the job may have only seconds to live.
_TRANSIT_S = 2.0
_WORKING, _STALLED = b"working", b"stalled"


class NodeInvestigation(Investigation):
    """While `round` is set this one leads, and each snapshot is the whole job's."""

    def __init__(self, detector: StallDetector, settings: Settings, stream: TextIO | None, **options: Any) -> None:
        super().__init__(detector, settings, stream, in_job_log=True, **options)
        self.round: Round | None = None
        self.has_reported = False
        self._own: Snapshot | None = None
        self._others: dict[str, Snapshot] = {}

    def lead(self, round: Round | None) -> None:
        self.round, self.has_reported, self._own, self._others = round, False, None, {}

    def another_node_works(self) -> bool:
        """Asked first, since it costs the others nothing."""
        assert self.round
        self.round.ask(Question(verb="pulse"))
        return any(answer == _WORKING for _, answer in self.round.answers(ANSWER_PATIENCE_S))

    def answer(self, question: Question) -> bytes:
        if question.verb == "pulse":
            return _WORKING if self.detector.expects_progress else _STALLED
        return _stored(self._do(question))

    def publish(self, draft: Draft) -> None:
        super().publish(draft)
        self.has_reported = True

    def _look(self, trigger: Trigger) -> Snapshot:
        patience_s = _HURRIED_PATIENCE_S if trigger == "signal" else ANSWER_PATIENCE_S
        return self._everywhere(Question(verb="look", trigger=trigger), patience_s)

    def _take(self, source: Source, seen: Snapshot, query: Query) -> Snapshot:
        ids, budget_s, ending = query.processes, query.budget_s, query.ending and source.harm != "none"
        question = Question(verb="deepen", source=source.name, processes=ids, budget_s=budget_s, ending=ending)
        return self._everywhere(question, budget_s + _TRANSIT_S)

    def _everywhere(self, question: Question, patience_s: float) -> Snapshot:
        if (round := self.round) is None:
            return self._do(question)
        with contextlib.suppress(OSError):  # A full disk must not cost this node its own diagnosis.
            round.ask(question)
        own = self._do(question)
        with contextlib.suppress(OSError):
            round.share(_stored(own))
        with contextlib.suppress(OSError):
            for name, answer in round.answers(patience_s):
                with contextlib.suppress(BadReport):
                    self._others[name] = load_snapshot(answer)
        parts = self._others | {round.leader: own}
        merged = combine([parts[name] for name in sorted(parts, key=lambda name: name.zfill(8))])
        return replace(merged, gaps=(*merged.gaps, *round.gaps(set(parts))))

    def _do(self, question: Question) -> Snapshot:
        """This node's part."""
        if question.verb == "look" or self._own is None:
            self._own = super()._look(question.trigger)
        source = next((each for each in SOURCES if each.name == question.source), None)
        if source and ("confirm" in source.steps or not self._must_spare(ending=question.ending)):
            mine = {process.id for process in self._own.processes if process.in_tree}
            query = Query(tuple(id for id in question.processes if id in mine), question.budget_s, question.ending)
            self._own = source.add(self._own, query, self.settings)
        return self._own


def _stored(snapshot: Snapshot) -> bytes:
    return encode(Diagnosis(verdict="unknown", trigger=snapshot.trigger, findings=(), snapshot=snapshot))

"""A round: one hangdiag asks, the others answer, and it reports for them all."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Literal

import msgspec

from hangdiag.model import Gap, ProcessId, Trigger
from hangdiag.watch.nodes.mailbox import Mailbox

_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.03, 0.5
_LEADER_PATIENCE_S = 90.0
_ROLL_CALL_S = 2.0


class Question(msgspec.Struct, frozen=True, kw_only=True):
    """A pulse asks whether the member's part of the job works. Closing wants no answer."""

    verb: Literal["pulse", "look", "deepen", "close"]
    trigger: Trigger = "stall"
    source: str = ""  # Deepening: which of watch.sources.SOURCES.
    processes: tuple[ProcessId, ...] = ()
    budget_s: float = 0.0
    ending: bool = False
    reported: bool = False
    stalled_s: float | None = None  # Closing: the age of a stall that --kill-after is counting down for.
    spins: bool = False


class Round:
    """The leader's side."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox, self._step, self.leader = mailbox, 0, mailbox.name
        self._present: set[str] | None = None  # Those that answered everything so far.

    def ask(self, question: Question) -> None:
        self._step += 1
        self._mailbox.ask(self._step, msgspec.json.encode(question))

    def close(self, closing: Question) -> None:
        self.ask(closing)
        self._mailbox.drop_answers()

    def share(self, snapshot: bytes) -> None:
        """The leader's own answer, for `analyze` in case it does not live to merge them."""
        self._mailbox.answer(self._step, snapshot, is_snapshot=True)

    def answers(self, patience_s: float) -> Iterator[tuple[str, bytes]]:
        """Until all have answered, or none has for this long."""
        mailbox, heard = self._mailbox, {self._mailbox.name}
        heard_at = called_at = time.monotonic()
        expected, left = self._roll()
        for _ in _pauses():
            for name, path in mailbox.answers(self._step).items():
                if name not in heard:
                    heard.add(name)
                    yield name, path.read_bytes()
                    heard_at = time.monotonic()
            if time.monotonic() - called_at > _ROLL_CALL_S:
                called_at, (expected, left) = time.monotonic(), self._roll()
            has_heard_all = expected <= heard or len(heard | left) >= mailbox.membership.size
            if has_heard_all or time.monotonic() - heard_at > patience_s:
                break
        self._present = heard

    def _roll(self) -> tuple[set[str], set[str]]:
        members = self._mailbox.members()
        left = {name for name, member in members.items() if member.status is not None}
        return (members.keys() if self._present is None else self._present) - left, left

    def gaps(self, seen: set[str]) -> list[Gap]:
        """One for each kind of member that is not among those seen."""
        unseen = {name: each for name, each in self._mailbox.members().items() if name not in seen}
        lacking = self._mailbox.membership.size - len(seen)
        left = [each for each in unseen.values() if each.status is not None][:lacking]
        silent = [each.host for each in unseen.values() if each.status is None][: lacking - len(left)]
        gaps = []
        if silent:
            detail = f"{_hosts(silent)} did not answer"
            remedy = "See whether that machine is up, and whether it can still reach the report folder."
            gaps.append(Gap(source="node", reason="timed-out", detail=detail, remedy=remedy))
        for status in sorted({each.status or 0 for each in left}):
            detail = f"the command on {_hosts([each.host for each in left if each.status == status])} exited"
            gaps.append(Gap(source="node", reason="exited", detail=f"{detail} with status {status}"))
        if (never := lacking - len(left) - len(silent)) > 0:
            detail = f"{never} of the job's {self._mailbox.membership.size} hangdiags never wrote to the report folder"
            remedy = (
                "Give all the same shared --report-dir, or gather their reports and run `hangdiag analyze` on them."
            )
            gaps.append(Gap(source="node", reason="missing", detail=detail, remedy=remedy))
        return gaps


def follow(mailbox: Mailbox, answer: Callable[[Question], bytes]) -> Question | None:
    """A member's side. Gives the closing word, or None if the leader fell silent."""
    step = 0
    while True:
        deadline = time.monotonic() + _LEADER_PATIENCE_S
        for _ in _pauses():
            if asked := mailbox.latest_question(step):
                break
            if mailbox.is_summoned() or time.monotonic() > deadline:
                return None
        assert asked
        step, question = asked[0], msgspec.json.decode(asked[1], type=Question)
        if question.verb == "close":
            return question
        reply = answer(question)
        with contextlib.suppress(FileNotFoundError):  # The round was closed without it.
            mailbox.answer(step, reply, is_snapshot=question.verb != "pulse")


def _pauses() -> Iterator[None]:
    pause_s = _SHORTEST_PAUSE_S
    while True:
        yield
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.3, _LONGEST_PAUSE_S)


def _hosts(hosts: list[str]) -> str:
    names = list(dict.fromkeys(hosts))
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if names[4:] else "")

"""The wait graph of one snapshot, and what follows from it."""

from functools import cached_property

from hangdiag.diagnose import graph
from hangdiag.diagnose.scene import Scene, user_frame
from hangdiag.diagnose.text_facts import with_inferred_facts
from hangdiag.diagnose.waits import find_waits
from hangdiag.model import Basis, Kind, Process, Snapshot, Thread, ThreadId
from hangdiag.model.stacks import INTERRUPTING_VERBS

_TIMER_SIGNALS = frozenset(("SIGALRM",))
_REQUEST_SIGNALS = frozenset(("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGIO", "SIGPOLL", "SIGCHLD"))
_AWAITS_A_REQUEST = (Kind.EVENT, Kind.CONDITION, Kind.QUEUE_ITEM, Kind.SEMAPHORE, Kind.FUTURE, Kind.TASK, Kind.UNKNOWN)


class Situation:
    def __init__(self, snapshot: Snapshot) -> None:
        self.scene = Scene(with_inferred_facts(snapshot))
        self.waits = find_waits(self.scene)
        self.reached = graph.follow(self.scene.goals, self.waits)

    @cached_property
    def firmly_reached(self) -> set[ThreadId]:
        """Reached with no guess on the way, but that a process waits for its child."""
        firm = set()
        for thread, waiter in self.reached.items():
            if waiter is None or (waiter in firm and not self.is_guess(waiter, thread)):
                firm.add(thread)
        return firm

    @cached_property
    def held_up_rank(self) -> dict[ThreadId, ThreadId]:
        """For each late rank, the first rank that waits for it."""
        waits = (wait for wait in reversed(self.waits.values()) if wait.kind in (Kind.COLLECTIVE, Kind.RENDEZVOUS))
        return {late: wait.waiter for wait in waits for late in wait.releasers or ()}

    def is_guess(self, waiter: ThreadId, releaser: ThreadId) -> bool:
        scene = self.scene
        across = scene.process_of(scene.threads[waiter]) is not scene.process_of(scene.threads[releaser])
        return self.waits[waiter].basis is Basis.GUESSED and not (across and scene.threads[releaser].is_main)

    @cached_property
    def able(self) -> set[ThreadId]:
        """The threads that could yet proceed, if the waits are as they were seen at this one moment."""
        return self._able(set())

    @cached_property
    def is_stuck(self) -> bool:
        """No goal can proceed, and every wait that proves it was seen twice."""
        threads = self.scene.threads.values()
        unsettled = {thread.id for thread in threads if not (thread.activity and thread.activity.quiet_s > 0)}
        unsettled -= {id for id, wait in self.waits.items() if wait.facts.get("spins")}  # MPI never sleeps.
        return self.would_be_stuck and self._able(unsettled).isdisjoint(self.scene.goals)

    @property
    def would_be_stuck(self) -> bool:
        return bool(self.scene.goals) and self.able.isdisjoint(self.scene.goals)

    def _able(self, awake: set[ThreadId]) -> set[ThreadId]:
        scene = self.scene
        processes = {thread.id: scene.process_of(thread).id for thread in scene.threads.values()}
        # A task that has died has no wait, but it is not running either.
        processes = {id: process for id, process in processes.items() if not _has_failed(scene.threads[id])}
        awake = awake | {main.id for each in scene.processes.values() if (main := self._signalled_main(each))}
        while True:
            able = graph.able_to_proceed(processes, self.waits, awake & processes.keys())
            # A watchdog may kill the child that hangs, or interrupt the thread, and the job goes on from there.
            watched = {processes[id] for id in able & processes.keys() if self._is_watchdog(scene.threads[id])}
            rescued = {id for id, process in processes.items() if process in watched} - able
            if not rescued:
                return able
            awake |= rescued

    def _is_watchdog(self, thread: Thread) -> bool:
        """A library's message loop may name `kill` too, but it acts only when it is told to."""
        wait = self.waits.get(thread.id)
        acts_by_itself = wait is None or wait.timed or user_frame(thread) is not None
        return acts_by_itself and not INTERRUPTING_VERBS.isdisjoint(thread.verbs)

    def _signalled_main(self, process: Process) -> Thread | None:
        """The main thread, if one of the process's signal handlers may be what it is waiting for."""
        main, caught = self.scene.main_of(process), frozenset(process.caught_signals or ())
        wait = self.waits.get(main.id) if main else None
        if wait is None or not (caught & (_TIMER_SIGNALS | _REQUEST_SIGNALS)):
            return None
        is_shell = process.name in ("sh", "bash", "dash", "zsh") and wait.kind is Kind.PROCESS_EXIT
        unheld = wait.kind is Kind.LOCK and wait.could_also != ()
        on_request = bool(caught & _REQUEST_SIGNALS) and (wait.kind in _AWAITS_A_REQUEST or unheld)
        return main if (caught & _TIMER_SIGNALS and not is_shell) or on_request else None


def _has_failed(thread: Thread) -> bool:
    return bool(thread.task and thread.task.failure)

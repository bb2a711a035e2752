"""Is the job getting anywhere? Judged along the chain from the goals, so that a heartbeat does not count."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from hangdiag.diagnose.graph.proof import Proof, prove
from hangdiag.diagnose.graph.wait_graph import RANK_KINDS, WaitGraph
from hangdiag.diagnose.index.snapshot_index import SnapshotIndex, is_busy, is_moving, loop_frame, may_wake_others
from hangdiag.model import Kind, Process, Snapshot, Thread, ThreadId, Wait
from hangdiag.model.audit import with_assumed_audits

_IO_KINDS = (Kind.SOCKET, Kind.PIPE_DATA, Kind.PIPE_SPACE, Kind.FUTURE, Kind.ACCEPT)


class Sign(NamedTuple):
    """A thread whose activity may bring a goal nearer."""

    thread: Thread
    convincing: bool  # False for what an endless loop would show too, and for threads that are only guessed at.


class Assessment(NamedTuple):
    quiet_s: float | None = None  # Since the latest progress; None when there was none in the window.
    witness: ThreadId | None = None  # The thread that showed it.
    is_convincing: bool = False
    only_native_calls: bool = False  # All that moves is CPU time inside single native calls.
    ends_in_s: float | None = None  # When the first sleep or timeout on the chain is over.
    proof: Proof = Proof()  # As it would be if an audit found nothing.
    is_settled: bool = False  # Every thread on the chain was seen twice in the same state.


def signs_of_progress(graph: WaitGraph) -> list[Sign]:
    signs = []
    for id in graph.reached:
        thread, wait = graph.index.threads[id], graph.waits.get(id)
        if is_moving(thread) and _is_progress(graph, thread, wait):
            signs.append(Sign(thread, id in graph.firmly_reached and not _may_be_endless(thread, wait)))
    for thread in (each for process in _possible_helpers(graph) for each in process.threads):
        waits_for_ranks = thread.id in graph.waits and graph.waits[thread.id].kind in RANK_KINDS
        if is_busy(thread) and is_moving(thread) and not waits_for_ranks and thread.id not in graph.reached:
            signs.append(Sign(thread, convincing=False))
    return signs


def _possible_helpers(graph: WaitGraph) -> Iterable[Process]:
    """Where the releaser is uncertain, work in any of these processes may be what ends the wait."""
    index, helping = graph.index, set[str]()
    for id in graph.reached:
        if (wait := graph.waits.get(id)) and wait.could_also != () and wait.kind not in (Kind.DEVICE, Kind.STOPPED):
            helping |= {index.process_of(index.threads[id]).id, *(wait.could_also or ())}
    nearby = {id: index.processes[id] for id in helping if id in index.processes}
    tops = [process for process in nearby.values() if process.parent not in helping]
    return (nearby | {each.id: each for top in tops for each in index.descendants(top)}).values()


def _is_progress(graph: WaitGraph, thread: Thread, wait: Wait | None) -> bool:
    change = thread.activity and thread.activity.change
    if _is_heartbeat(graph, thread, wait):
        return False
    if wait is None:
        return True
    if wait.kind is Kind.FILE_LOCK and change == "values" and graph.index.entry(thread):
        return False  # A lock library counts its tries.
    if wait.kind is Kind.RENDEZVOUS and change in ("io", "computing"):  # It polls the store.
        return False
    if wait.kind in (Kind.DEVICE, Kind.THREAD_TEAM, Kind.COLLECTIVE) and change == "computing":
        return wait.kind is Kind.THREAD_TEAM and not graph.index.process_of(thread).forked_without_exec
    if wait.facts.loop and not wait.facts.tasks_unknown:
        # A loop wakes for its heartbeats too. Its bytes count when a task on the chain is waiting for some.
        return is_busy(thread) or (change == "io" and _has_task_awaiting_io(graph))
    return not (wait.facts.retries and change == "computing")


def _has_task_awaiting_io(graph: WaitGraph) -> bool:
    waits = (graph.waits.get(id) for id in graph.reached if graph.index.threads[id].task)
    return any(wait and wait.kind in _IO_KINDS for wait in waits)


def _is_heartbeat(graph: WaitGraph, thread: Thread, wait: Wait | None) -> bool:
    """A light background loop that never ends, is only guessed at, and whose code names no way to wake anyone."""
    loop = loop_frame(thread)
    ticks = (wait is None or wait.kind is Kind.TIMER) and not is_busy(thread) and bool(loop and loop.loop == "endless")
    return _is_background(graph, thread) and ticks and not may_wake_others(thread)


def _is_background(graph: WaitGraph, thread: Thread) -> bool:
    return bool(thread.is_daemon or thread.task) and thread.id not in graph.firmly_reached


def _may_be_endless(thread: Thread, wait: Wait | None) -> bool:
    activity, loop = thread.activity, loop_frame(thread)
    if activity is None or activity.change == "released":
        return False
    if activity.change == "computing" and activity.same_instruction:
        return True
    if activity.change == "values" and wait and wait.kind is not Kind.TIMER and loop is None:
        return True  # It only retries its wait; the values may be another thread's doing.
    if loop is None or loop.loop == "clocked":
        return False
    return loop.loop != "for" or activity.change == "computing"


def assess(snapshot: Snapshot) -> Assessment:
    graph = WaitGraph(replace(snapshot, processes=tuple(with_assumed_audits(snapshot.processes))))
    index = graph.index
    signs = signs_of_progress(graph)
    activities = [(sign, sign.thread.activity) for sign in signs if sign.thread.activity]
    latest = min(
        activities, key=lambda pair: (pair[1].quiet_s, not pair[1].is_busy, bool(pair[0].thread.task)), default=None
    )
    on_chain = [index.threads[id] for id in graph.reached]
    is_prompting = any(_awaits_the_user(index, graph.waits.get(id)) for id in graph.reached)
    return Assessment(
        quiet_s=0.0 if is_prompting else latest[1].quiet_s if latest else None,
        witness=latest[0].thread.id if latest and latest[0].thread.tid and not latest[1].quiet_s else None,
        is_convincing=any(sign.convincing for sign in signs),
        only_native_calls=bool(signs)
        and all(each.change == "computing" for _, each in activities)
        and any(each.same_instruction or not sign.thread.python for sign, each in activities),
        ends_in_s=min((left_s for each in on_chain for left_s in _times_left(graph, each)), default=None),
        proof=prove(graph),
        is_settled=all(each.activity and each.activity.quiet_s > 0 for each in on_chain),
    )


def _awaits_the_user(index: SnapshotIndex, wait: Wait | None) -> bool:
    """A prompt that somebody can see and answer is no hang."""
    if not (wait and wait.kind is Kind.STDIN and wait.facts.terminal):
        return False
    process = index.process_of(index.threads[wait.waiter])
    return wait.facts.fd != 0 or any((file := index.file(process, fd)) and file.kind == "tty" for fd in (1, 2))


def _times_left(graph: WaitGraph, thread: Thread) -> Iterator[float]:
    if (wait := graph.waits.get(thread.id)) is None:
        return
    if isinstance(wait.facts.next_timer_s, int | float):
        yield wait.facts.next_timer_s
    if not wait.timed or wait.idle or wait.facts.loop or not thread.activity:
        return
    loop = frame.loop if (frame := loop_frame(thread)) else None
    if loop in ("while", "endless") and _is_background(graph, thread):
        return  # A background loop's next turn is always near, and changes nothing.
    polls_child = wait.kind is Kind.PROCESS_EXIT and wait.remaining_s is not None and wait.remaining_s < 0.1
    if loop in ("clocked", "for") or polls_child:
        yield 0.0  # It polls, but has a limit of its own.
    elif wait.remaining_s is not None and thread.activity.wakeups <= 2:
        is_whole = thread.task or (thread.syscall and thread.syscall.whole_timeout)
        yield max(wait.remaining_s - thread.activity.quiet_s, 0) if is_whole else wait.remaining_s

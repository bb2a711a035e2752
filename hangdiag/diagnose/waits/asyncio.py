"""asyncio: what each task awaits, and what the thread that runs the loop is waiting for."""

from msgspec.structs import replace

from hangdiag.diagnose.index import patterns
from hangdiag.diagnose.index.naming import duration, listed, who
from hangdiag.diagnose.index.snapshot_index import Object, SnapshotIndex, is_busy
from hangdiag.diagnose.waits import concurrent, descriptors, joins, locks, signalling
from hangdiag.diagnose.waits.common import able_to_call, anyone_nearby, representatives, untimed, wait_of
from hangdiag.diagnose.waits.registry import explains
from hangdiag.libraries import ROLES
from hangdiag.model import Basis, Facts, Kind, Process, Thread, ThreadId, Wait

_SIGNALLED = {
    "asyncio.queues.get": Kind.QUEUE_ITEM,
    "asyncio.queues.put": Kind.QUEUE_SPACE,
    "asyncio.queues.join": Kind.QUEUE_DONE,
    "asyncio.locks.wait": Kind.EVENT,
}
_RUNS_LOOP = "asyncio.base_events.run_forever|asyncio.base_events.run_until_complete|asyncio.runners.run"
_WAITS_FOR_CHILD = "asyncio.base_subprocess._wait|asyncio.subprocess.wait"  # uvloop has only the second.
_WITH_TIMEOUT = "asyncio.tasks.wait_for|asyncio.tasks._wait"


def loop_of(index: SnapshotIndex, thread: Thread) -> int | None:
    """The address of the event loop that the thread runs; 0 when it runs one whose address is unknown."""
    if thread.task or not patterns.has(thread.python, f"{_RUNS_LOOP}|asyncio.events._run"):
        return None
    runner = index.local(thread, "asyncio.runners.run")
    direct = index.local(thread, "asyncio.base_events.run_*")
    return (direct or runner.get("_loop") or index.local(thread, "asyncio.runners.run", "loop")).address


def is_blocking_loop(index: SnapshotIndex, thread: Thread) -> bool:
    """Whether the thread runs an event loop, but is inside a callback or coroutine."""
    entry = index.entry(thread)
    return loop_of(index, thread) is not None and not (entry and entry.kind is Kind.EVENT_LOOP)


def _hosts(index: SnapshotIndex, process: Process) -> dict[int | None, Thread]:
    return {loop: thread for thread in process.threads if (loop := loop_of(index, thread)) is not None}


def _by_address(index: SnapshotIndex, process: Process) -> dict[int | None, Thread]:
    return {thread.task.address: thread for thread in process.threads if thread.task and thread.task.address}


def _by_awaiter(index: SnapshotIndex, process: Process) -> dict[ThreadId, list[Thread]]:
    awaited: dict[ThreadId, list[Thread]] = {}
    for thread in process.threads:
        for awaiter in thread.task.awaited_by if thread.task else ():
            awaited.setdefault(awaiter, []).append(thread)
    return awaited


def _live_tasks(index: SnapshotIndex, process: Process) -> tuple[ThreadId, ...]:
    return representatives(each for each in process.threads if each.task and not each.task.failure)


@explains(Kind.EVENT_LOOP)
def loop_wait(index: SnapshotIndex, thread: Thread) -> Wait:
    """An idle loop waits for the task that it was asked to run."""
    process, call = index.process_of(thread), thread.syscall
    future = index.local(thread, "asyncio.base_events.run_until_complete", "future")
    future = future or index.local(thread, "asyncio.runners.run", "task")
    files = [index.file(process, fd) for fd in (*call.fds, *call.write_fds)] if call else [None]
    ends = [file and descriptors.far_end(index, thread, file, writing=False) for file in files]
    scope = (process.id,) if ends and all(end and end.is_own for end in ends) else None
    facts = Facts(loop=True, next_timer_s=Object(process, loop_of(index, thread) or 0).value("next_timer_s"))
    if awaited := _tasks_behind(index, process, [future]):
        what, releasers = listed([who(index, task) for task in awaited], 2), representatives(awaited)
        return wait_of(thread, Kind.TASK, what, Basis.OBSERVED, releasers=releasers, could_also=scope, facts=facts)
    tasks = index.once(_live_tasks, process)
    facts = replace(facts, tasks_unknown=not tasks)
    return wait_of(thread, Kind.TASK, "its event loop's tasks", Basis.GUESSED, releasers=tasks or None, facts=facts)


def _tasks_behind(index: SnapshotIndex, process: Process, futures: list[Object]) -> list[Thread]:
    tasks, found = index.once(_by_address, process), []
    for future in futures:
        if future.address in tasks:
            found.append(tasks[future.address])
        futures += future.items("_children")
    return [task for task in found if task.task and not task.task.failure]


@explains("asyncio")
def task_wait(index: SnapshotIndex, thread: Thread) -> Wait:
    process, task = index.process_of(thread), thread.task
    assert task
    hosts = index.once(_hosts, process)
    host = hosts.get(task.loop) or hosts.get(0)
    if host and is_blocking_loop(index, host) and not (task.awaits and is_busy(host)):
        what = "its blocked event loop"
        return untimed(wait_of(thread, Kind.EVENT_LOOP, what, Basis.OBSERVED, releasers=(host.id,), could_also=()))
    wait = _awaited(index, thread, Object(process, task.awaits or 0))
    # Any timer or other task can cancel it, so a task is only as stuck as its whole process.
    scope = wait.could_also if wait.could_also is None else tuple({process.id: None} | dict.fromkeys(wait.could_also))
    limited = any(isinstance(frame.values.get("timeout"), int | float) for frame in thread.python or ())
    return replace(wait, could_also=scope, timed=wait.kind is Kind.TIMER or limited)


def _awaited(index: SnapshotIndex, thread: Thread, future: Object) -> Wait:
    process, top = index.process_of(thread), (thread.python or ())[:1]
    if (entry := index.entry(thread)) and entry.kind is Kind.CONNECTION:
        return signalling.connection_wait(index, thread)
    if wanted := locks.wanted_lock(thread):
        return locks.lock_wait(index, thread, wanted)
    if sleep := patterns.first(top, "asyncio.tasks.sleep"):
        delay = sleep.values.get("delay")
        seconds = float(delay) if isinstance(delay, int | float) else None
        what = f"a sleep of {duration(seconds)}" if seconds is not None else "a sleep"
        others = tuple(each for each in index.once(_live_tasks, process) if each != thread.id)
        return replace(wait_of(thread, Kind.TIMER, what, Basis.GUESSED, releasers=others or None), remaining_s=seconds)
    for pattern, kind in _SIGNALLED.items():
        if patterns.has((thread.python or ())[: 2 if kind is Kind.QUEUE_DONE else 1], pattern):
            is_condition = index.local(thread, pattern).is_a("asyncio.locks.Condition")
            return signalling.signalled_wait(index, thread, Kind.CONDITION if is_condition else kind)
    futures = [future, *index.locals(thread, _WITH_TIMEOUT, "fs"), *index.locals(thread, _WITH_TIMEOUT, "fut")]
    futures += index.local(thread, "asyncio.taskgroups.*").items("_tasks")
    awaited = _tasks_behind(index, process, futures) or index.once(_by_awaiter, process).get(thread.id, [])
    if awaited:
        releasers = representatives(awaited)
        what = listed([who(index, index.threads[each]) for each in releasers], 2)
        return wait_of(thread, Kind.TASK, what, Basis.OBSERVED, releasers=releasers, could_also=())
    known = index.once(concurrent.runners, process)
    if found := [known[each.address] for each in futures if each.address in known]:
        return concurrent.runner_wait(index, thread, "work that it gave to an executor", found)
    if wait := _io_wait(index, thread):
        return wait
    releasers, basis = able_to_call(index, thread, future.address, ["set_result", "set_exception"])
    unknown = not releasers and (basis is Basis.GUESSED or any(frame.origin != "user" for frame in top))
    expected = None if unknown else releasers
    return wait_of(thread, Kind.FUTURE, "a future", basis, releasers=expected, could_also=(process.id,))


def _io_wait(index: SnapshotIndex, thread: Thread) -> Wait | None:
    process, top = index.process_of(thread), (thread.python or ())[:2]
    owner = index.local(thread, _WAITS_FOR_CHILD)
    child = index.process_near(process, owner.number("_pid") or owner.number("pid"))
    if child and patterns.has(top, _WAITS_FOR_CHILD):
        return joins.exit_wait(index, thread, [child], Basis.OBSERVED)
    if patterns.has(top, "asyncio.streams.*"):
        writing = patterns.has(top, "asyncio.streams.drain")
        transport = index.local(thread, "asyncio.streams.drain" if writing else "asyncio.streams.*").get("_transport")
        transport = transport.get("_ssl_protocol", "_transport") or transport
        fd = transport.number("_sock_fd") or transport.number("_fileno")
        fds = () if fd is None else (fd,)
        found = descriptors.descriptor_wait(index, thread, () if writing else fds, fds if writing else ())
        return found or wait_of(thread, Kind.SOCKET, "a stream's far end", Basis.INFERRED)
    if patterns.has(top, ROLES.awaits_socket):
        # We do not know which socket, so its far end may be in this very job.
        others = anyone_nearby(index, thread) or None
        return wait_of(thread, Kind.SOCKET, "a reply on a socket", Basis.GUESSED, releasers=others)
    if patterns.has(top, "asyncio.base_events.serve_forever"):
        others = tuple(each for each in index.once(_live_tasks, process) if each != thread.id)
        return wait_of(thread, Kind.ACCEPT, "a client", Basis.GUESSED, releasers=others or None, idle=True)
    return None

"""Who could end a wait, when there are only stacks to go by."""

from msgspec.structs import replace

from hangdiag.diagnose import patterns
from hangdiag.diagnose.naming import who
from hangdiag.diagnose.scene import Scene, is_shown
from hangdiag.diagnose.text_facts import lock_site
from hangdiag.diagnose.waits.common import named, representatives, wait_of
from hangdiag.diagnose.waits.pools import EXECUTOR_WORKER
from hangdiag.model import Basis, Kind, Process, Scalar, Thread, Wait

_VAGUE = (Kind.UNKNOWN, Kind.LOCK)


def refined(scene: Scene, thread: Thread, wait: Wait) -> Wait:
    """A dump lists all of a process's threads, so elimination says more there than a guess does."""
    process = scene.process_of(thread)
    if scene.has_failed(thread):
        return wait_of(thread, Kind.UNKNOWN, "nothing", Basis.INFERRED)
    if wait.kind in _VAGUE and wait.key is None and (site := lock_site(thread)):
        facts: dict[str, Scalar] = {"label": site[1] or None, "lock": _lock_kind(thread)}
        return replace(wait, kind=Kind.LOCK, what=named("lock", site[1]), facts=facts)
    if wait.basis is not Basis.GUESSED:
        return wait
    if wait.kind is Kind.THREAD_EXIT:
        joined = [
            each for each in scene.once(_gil_waiters if thread.holds_gil else _workers, process) if each != thread.id
        ]
        if len(joined) == 1:
            what = f"{who(scene, scene.threads[joined[0]])} to end"
            return replace(wait, what=what, releasers=tuple(joined), basis=Basis.INFERRED)
    if wait.kind is Kind.FUTURE:
        pool = scene.once(_pool_workers, process)
        busy = [each for each in pool if not scene.is_idle(each)]
        # Workers that all wait for futures can only be waiting for each other.
        starved = bool(busy) and len(busy) == len(pool) and all(_awaits_future(scene, each) for each in busy)
        if starved or (busy and not patterns.has(thread.python, EXECUTOR_WORKER)):
            facts = {"queued": starved and thread in busy, "pool_size": len(pool)}
            return replace(wait, releasers=representatives(busy), basis=Basis.INFERRED, facts=wait.facts | facts)
    return wait


def _lock_kind(thread: Thread) -> str:
    return "process-lock" if patterns.has((thread.python or ())[:2], "multiprocess*") else "lock"


def _workers(scene: Scene, process: Process) -> tuple[str, ...]:
    """The threads that another may be joining, one for each place."""
    others = (each for each in process.threads if not each.is_main and not each.task and not scene.is_idle(each))
    return representatives(each for each in others if is_shown(each))


def _gil_waiters(scene: Scene, process: Process) -> tuple[str, ...]:
    """Native threads that call into Python. Python's own threads would have been joined without the GIL."""
    started_by_python = "pythread_wrapper|thread_run|t_bootstrap"
    waiters = (each for each in process.threads if each.wants_gil and not each.is_main)
    return representatives(each for each in waiters if not patterns.has(each.native, started_by_python))


def _pool_workers(scene: Scene, process: Process) -> list[Thread]:
    return [thread for thread in process.threads if patterns.has(thread.python, EXECUTOR_WORKER)]


def _awaits_future(scene: Scene, thread: Thread) -> bool:
    entry = scene.entry(thread)
    return bool(entry and entry.kind is Kind.FUTURE)

"""Waits for the work of thread pools, process pools and DataLoader workers."""

from typing import NamedTuple

from hangdiag.diagnose.index import patterns
from hangdiag.diagnose.index.snapshot_index import Object, SnapshotIndex
from hangdiag.diagnose.waits.common import (
    able_to_call,
    anyone_nearby,
    named,
    receiver,
    representatives,
    wait_of,
)
from hangdiag.model import Basis, Facts, Kind, Process, Thread, ThreadId, Wait

EXECUTOR_WORKER = "concurrent.futures.thread._worker"
POOL_WORKER = "multiprocess*.pool.worker|billiard.pool.workloop"
LOADER_WORKER = "torch.utils.data._utils.worker._worker_loop"
_POOL_RESULT = "multiprocess*.pool.get|multiprocess*.pool.wait|multiprocess*.pool.next"


class Runner(NamedTuple):
    """Who has to act for a future to finish."""

    threads: tuple[ThreadId, ...]
    state: str  # "running", "queued", "process" or "task"
    pool_size: int = 0
    workers: tuple[ThreadId, ...] = ()  # In a thread pool: every thread that could run it, with none folded away.


def runners(index: SnapshotIndex, process: Process) -> dict[int, Runner]:
    """By the address of a concurrent future, or of the asyncio future that wraps it."""
    found: dict[int, Runner] = {}
    pools: dict[int, list[Thread]] = {}
    for thread in process.threads:
        if queue := index.local(thread, EXECUTOR_WORKER, "work_queue"):
            pools.setdefault(queue.address, []).append(thread)
            if future := index.local(thread, "concurrent.futures.thread.run").get("future"):
                found[future.address] = Runner((thread.id,), "running", workers=(thread.id,))
    for address, workers in pools.items():
        queued = Runner(representatives(workers), "queued", len(workers), tuple(each.id for each in workers))
        found |= {future.address: queued for future in Object(process, address).items("futures")}
    for manager in index.objects(process, "concurrent.futures.process._ExecutorManagerThread"):
        workers = _workers(index, process, manager.items("processes"))
        managing = [each for each in [index.by_ident(process, manager.value("_ident"))] if each]
        busy = Runner(representatives(_busy(index, workers) or managing), "process", len(workers))
        found |= {item.get("future").address: busy for item in manager.items("pending_work_items")}
    tasks = {thread.task.address: thread for thread in process.threads if thread.task}
    for future in index.objects(process, "concurrent.futures._base.Future"):
        for linked in (callback.get("future") for callback in future.items("_done_callbacks")):
            if linked.address in tasks:
                found[future.address] = Runner((tasks[linked.address].id,), "task")
            elif linked and future.address in found:
                found[linked.address] = found[future.address]
    return found


def _awaited_futures(index: SnapshotIndex, thread: Thread) -> list[Object]:
    return (
        index.locals(thread, "concurrent.futures._base.result|concurrent.futures._base.exception")
        or index.locals(thread, "concurrent.futures._base.as_completed", "pending")
        or index.locals(thread, "concurrent.futures._base.wait", "fs")
    )


def thread_pool_workers(index: SnapshotIndex, thread: Thread) -> list[ThreadId]:
    """Every worker that could finish one of the futures that the thread waits for. Empty if any is not known."""
    process, futures = index.process_of(thread), _awaited_futures(index, thread)
    counts = (frame.values.get(name) for frame in (thread.python or ())[:4] for name in ("pending", "fs"))
    is_cut = any(isinstance(count, int) and count > len(futures) for count in counts)
    is_unread = not index.once(_has_every_worker_read, process)
    known = index.once(runners, process)
    found = [known.get(each.address) for each in futures if each.value("_state") in ("PENDING", "RUNNING", None)]
    if is_cut or is_unread or not all(runner and runner.workers for runner in found):
        return []
    return list({worker: None for runner in set(found) if runner for worker in runner.workers})


def _has_every_worker_read(index: SnapshotIndex, process: Process) -> bool:
    return all(
        index.local(each, EXECUTOR_WORKER, "work_queue")
        if patterns.has(each.python, EXECUTOR_WORKER)
        else each.python is not None
        for each in process.threads
    )


def future_wait(index: SnapshotIndex, thread: Thread) -> Wait:
    process = index.process_of(thread)
    futures = [each for each in _awaited_futures(index, thread) if each.value("_state") in ("PENDING", "RUNNING")]
    label = receiver(thread, "result|exception")
    what = f"the results of {len(futures)} futures" if len(futures) > 1 else f"the result of {named('future', label)}"
    known = index.once(runners, process)
    found = [known[future.address] for future in futures if future.address in known]
    if found:
        return runner_wait(index, thread, what, found, complete=len(found) == len(futures))
    releasers, basis = able_to_call(
        index, thread, futures[0].address if futures else None, ["set_result", "set_exception"]
    )
    if not releasers:  # It may be deep in a long queue, or belong to another library's executor.
        workers = [
            each for each in anyone_nearby(index, thread) if _may_run_futures(index, index.threads[each], process)
        ]
        releasers, basis = (tuple(workers), Basis.GUESSED) if workers else ((), basis)
    unknown = not releasers and basis is Basis.GUESSED
    scope = (process.id,) if futures else None
    return wait_of(
        thread,
        Kind.FUTURE,
        what,
        basis,
        releasers=None if unknown else releasers,
        could_also=scope,
        facts=Facts(label=label),
    )


def _may_run_futures(index: SnapshotIndex, thread: Thread, process: Process) -> bool:
    return index.process_of(thread) is not process or bool(thread.task) or patterns.has(thread.python, EXECUTOR_WORKER)


def runner_wait(index: SnapshotIndex, thread: Thread, what: str, found: list[Runner], *, complete: bool = True) -> Wait:
    process = index.process_of(thread)
    releasers = tuple(dict.fromkeys(each for runner in found for each in runner.threads))
    queued = next((runner for runner in found if runner.state == "queued"), None)
    in_process = complete and all(runner.state in ("running", "queued") for runner in found)
    scope = () if in_process else (process.id, *(child.id for child in index.descendants(process)))
    facts = Facts(queued=bool(queued), pool_size=(queued or found[0]).pool_size)
    return wait_of(thread, Kind.FUTURE, what, Basis.OBSERVED, releasers=releasers, could_also=scope, facts=facts)


def _workers(index: SnapshotIndex, process: Process, members: list[Object]) -> list[Thread]:
    """The live threads or main threads behind Process and Thread objects."""
    found = []
    for member in members:
        child = index.process_near(process, member.get("_popen").number("pid"))
        found.append(index.main_of(child) if child else index.by_ident(process, member.value("_ident")))
    return [worker for worker in found if worker]


def _busy(index: SnapshotIndex, workers: list[Thread]) -> list[Thread]:
    return [worker for worker in workers if not index.is_idle(worker)]


def _running(index: SnapshotIndex, process: Process, pattern: str) -> list[Thread]:
    related = [process, *index.descendants(process)] if index.has_kernel_facts else index.processes.values()
    return [thread for each in related for thread in each.threads if patterns.has(thread.python, pattern)]


def pool_wait(index: SnapshotIndex, thread: Thread) -> Wait:
    process, pool = index.process_of(thread), index.local(thread, _POOL_RESULT).get("_pool")
    workers = _workers(index, process, pool.items("_pool")) if pool else _running(index, process, POOL_WORKER)
    busy = _busy(index, workers)
    # The pool's own threads run the caller's iterator and callbacks.
    services = _workers(index, process, [pool.get("_task_handler"), pool.get("_result_handler")]) if pool else []
    busy += _busy(index, services)
    facts = _pool_health(index, process, pool, workers) if pool else Facts()
    if facts.dead_thread or facts.respawning:
        busy = []  # Whatever they do, no result will arrive.
    if not pool and not busy:
        return wait_of(
            thread, Kind.POOL_RESULT, "results from a process pool", Basis.GUESSED, facts=Facts(idle=len(workers))
        )
    scope = (process.id, *dict.fromkeys(index.process_of(worker).id for worker in workers))
    basis = Basis.OBSERVED if pool else Basis.INFERRED
    what = "results from its pool"
    return wait_of(
        thread, Kind.POOL_RESULT, what, basis, releasers=representatives(busy), could_also=scope, facts=facts
    )


def _pool_health(index: SnapshotIndex, process: Process, pool: Object, workers: list[Thread]) -> Facts:
    services = {"result": pool.get("_result_handler"), "task": pool.get("_task_handler")}
    dead = [name for name, each in services.items() if each and not index.by_ident(process, each.value("_ident"))]
    # Workers are numbered as they start, so a gap in the numbers is a worker that was replaced.
    names = [str(member.value("_name")) for member in pool.items("_pool") if member.get("_popen")]
    numbers = [int(digits) for name in names if (digits := name.replace(":", "-").rpartition("-")[2]).isdigit()]
    recycles = pool.value("_maxtasksperchild") is not None
    deaths = [event for event in index.events("process-exited", below=process) if event.signal or event.exit_code]
    replaced = 0 if recycles or not numbers else max(numbers) - min(numbers) + 1 - len(numbers)
    in_task = any("job" in frame.values for worker in workers for frame in worker.python or ())
    size = pool.number("_processes") or 1
    young = not recycles and min(numbers, default=0) > 3 * size and not index.snapshot.history
    return Facts(
        size=size,
        idle=len(workers) - len(_busy(index, workers)),
        dead_thread=dead[0] if dead else None,
        replaced=replaced,
        all_original=bool(numbers) and not recycles and max(numbers) <= size,
        respawning=not in_task and (len(deaths) > 2 * size or young) and _is_starting(workers),
    )


def _is_starting(workers: list[Thread]) -> bool:
    """Whether every worker there is now appeared during the latest part of the watch."""
    return all(worker.activity and worker.activity.samples <= 3 and worker.activity.change for worker in workers)


def batch_wait(index: SnapshotIndex, thread: Thread) -> Wait:
    process = index.process_of(thread)
    loader = index.local(thread, "torch.utils.data.dataloader._try_get_data")
    workers = _workers(index, process, loader.items("_workers")) or _running(index, process, LOADER_WORKER)
    busy = representatives(_busy(index, workers))
    scope = (
        (process.id, *(index.process_of(worker).id for worker in workers))
        if loader and not loader.value("_timeout")
        else None
    )
    return wait_of(
        thread,
        Kind.BATCH,
        "a batch from its DataLoader workers",
        Basis.OBSERVED if loader and busy else Basis.INFERRED,
        releasers=busy or None,
        could_also=scope,
        facts=Facts(workers=len(workers)),
    )

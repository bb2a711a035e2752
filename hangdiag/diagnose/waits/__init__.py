"""Work out what each thread waits for, and who could end the wait. One module for each kind of resource."""

from collections.abc import Callable

from msgspec.structs import replace

from hangdiag.diagnose.index.snapshot_index import SnapshotIndex, is_busy
from hangdiag.diagnose.index.vocabulary import Entry
from hangdiag.diagnose.waits import asyncio, descriptors, file_locks, from_text, joins, kernel, locks, pools, signalling
from hangdiag.diagnose.waits.collectives import rank_wait
from hangdiag.diagnose.waits.common import anyone_nearby, untimed, wait_of, working_children
from hangdiag.diagnose.waits.ray import remote_wait
from hangdiag.diagnose.waits.source_hints import source_wait
from hangdiag.model import Basis, Kind, Thread, ThreadId, Wait

_BY_KIND: dict[Kind, Callable[[SnapshotIndex, Thread], Wait]] = {
    Kind.BATCH: pools.batch_wait,
    Kind.CONNECTION: signalling.connection_wait,
    Kind.EVENT_LOOP: asyncio.loop_wait,
    Kind.FILE_LOCK: file_locks.file_lock_wait,
    Kind.FUTURE: pools.future_wait,
    Kind.GIL: locks.gil_wait,
    Kind.IMPORT_LOCK: locks.import_wait,
    Kind.POOL_RESULT: pools.pool_wait,
    Kind.PROCESS_EXIT: joins.process_wait,
    Kind.THREAD_EXIT: joins.thread_join,
}
_IO_WORDING = {
    Kind.SOCKET: "a reply on a socket",
    Kind.ACCEPT: "a client",
    Kind.STDIN: "input on stdin",
    Kind.PIPE_DATA: "data or end of file on a pipe",
    Kind.PIPE_SPACE: "room in a pipe",
}
# These sleep on a lock of their own, which is not what they are waiting for.
_BUILT_ON_A_LOCK = ("wait", "_wait_for_tstate_lock", "_shutdown")


def find_waits(index: SnapshotIndex) -> dict[ThreadId, Wait]:
    """A thread that runs has no entry."""
    waits = {}
    for thread in index.threads.values():
        if wait := _wait(index, thread):
            wait = wait if index.has_memory else from_text.refined(index, thread, wait)
            waits[thread.id] = replace(wait, idle=True) if index.is_idle(thread) else wait
    return waits


def _wait(index: SnapshotIndex, thread: Thread) -> Wait | None:
    if thread.task:
        return asyncio.task_wait(index, thread)
    if thread.state == "stopped":
        return kernel.stopped_wait(index, thread)
    if thread.state == "disk":
        return kernel.disk_wait(index, thread)
    if thread.wants_gil:
        return locks.gil_wait(index, thread)
    if wait := rank_wait(index, thread) or remote_wait(index, thread):
        return wait
    in_one_place = (
        not is_busy(thread) or bool(thread.activity and thread.activity.same_instruction) or not thread.python
    )
    native = index.entry(thread, native=True)
    if native and native.text and (index.entry(thread) or thread.locks or _says_more(index, thread)):
        native = None
    # Devices and OpenMP are waited for by spinning, so those frames count at full CPU too.
    if native and in_one_place and (not index.has_memory or native.kind is not Kind.GIL):
        return _recognised(index, thread, native)
    if is_busy(thread) and thread.state == "running":
        hinted = source_wait(index, thread) if in_one_place else None
        return hinted if hinted and hinted.kind is Kind.DEVICE else None
    entry, wanted = index.entry(thread), locks.wanted_lock(thread)
    top = thread.python[0] if thread.python else None
    if wanted and wanted.kind == "queue":
        return _recognised(index, thread, entry) if entry else signalling.signalled_wait(index, thread, Kind.QUEUE_ITEM)
    if wanted and not (entry and top and _is_wrapped(entry, wanted.kind, top.name)):
        return locks.lock_wait(index, thread, wanted)
    if entry:
        return _recognised(index, thread, entry)
    if wait := kernel.syscall_wait(index, thread) or source_wait(index, thread):
        return wait
    if thread.state == "running" or (thread.state is None and is_busy(thread)):
        return None
    return kernel.unknown_wait(index, thread)


def _says_more(index: SnapshotIndex, thread: Thread) -> bool:
    return bool(kernel.syscall_wait(index, thread) or source_wait(index, thread))


def _is_wrapped(entry: Entry, lock_kind: str, function: str) -> bool:
    if entry.kind is Kind.SEMAPHORE or lock_kind == "rlock":
        return False
    on_queue = entry.kind in (Kind.QUEUE_SPACE, Kind.IMPORT_LOCK) and lock_kind in ("process-semaphore", "lock")
    return function in _BUILT_ON_A_LOCK or on_queue


def _recognised(index: SnapshotIndex, thread: Thread, entry: Entry) -> Wait:
    kind = entry.kind
    if kind in _IO_WORDING:
        wait = _io_wait(index, thread, kind)
    elif entry.idle:
        wait = kernel.syscall_wait(index, thread) or kernel.unknown_wait(index, thread)
        wait = replace(wait, what=entry.what or wait.what)
    elif kind in _BY_KIND:
        wait = _BY_KIND[kind](index, thread)
    elif kind in signalling.SIGNALLED_KINDS:
        wait = signalling.signalled_wait(index, thread, kind)
    elif kind is Kind.REMOTE_CALL:
        workers = working_children(index, index.process_of(thread))
        basis, what = Basis.INFERRED if workers else Basis.GUESSED, entry.what or "its workers"
        wait = wait_of(thread, kind, what, basis, releasers=workers or anyone_nearby(index, thread) or None)
        wait = replace(wait, could_also=() if workers else None)
    elif kind is Kind.THREAD_TEAM:
        wait = replace(kernel.unknown_wait(index, thread, entry.what), kind=kind, basis=Basis.INFERRED, releasers=None)
    else:
        wait = wait_of(thread, kind, entry.what or kind.value, Basis.INFERRED)
    if entry.retries:
        wait = replace(untimed(wait), facts=replace(wait.facts, retries=True))
    return wait


def _io_wait(index: SnapshotIndex, thread: Thread, kind: Kind) -> Wait:
    """The kernel knows which descriptor it is. Without that, the frames give at least the kind."""
    wait = kernel.syscall_wait(index, thread)
    if wait is None and kind in (Kind.PIPE_DATA, Kind.PIPE_SPACE):
        wait = descriptors.blind_pipe_wait(index, thread, writing=kind is Kind.PIPE_SPACE)
    return wait or wait_of(thread, kind, _IO_WORDING[kind], Basis.INFERRED)

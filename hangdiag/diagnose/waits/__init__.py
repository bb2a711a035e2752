"""Work out what each thread waits for, and who could end the wait. One module for each kind of resource."""

from collections.abc import Callable

from msgspec.structs import replace

from hangdiag.diagnose.scene import Scene, is_busy
from hangdiag.diagnose.vocabulary import Entry
from hangdiag.diagnose.waits import descriptors, file_locks, from_text, joins, kernel, locks, pools, signalling, tasks
from hangdiag.diagnose.waits.collectives import rank_wait
from hangdiag.diagnose.waits.common import anyone_nearby, wait_of, working_children
from hangdiag.diagnose.waits.remote_calls import remote_wait
from hangdiag.diagnose.waits.source_hints import source_wait
from hangdiag.model import Basis, Kind, Thread, ThreadId, Wait

_BY_KIND: dict[Kind, Callable[[Scene, Thread], Wait]] = {
    Kind.BATCH: pools.batch_wait,
    Kind.CONNECTION: signalling.connection_wait,
    Kind.EVENT_LOOP: tasks.loop_wait,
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


def find_waits(scene: Scene) -> dict[ThreadId, Wait]:
    """A thread that runs has no entry."""
    waits = {}
    for thread in scene.threads.values():
        if wait := _wait(scene, thread):
            wait = from_text.refined(scene, thread, wait) if scene.is_text else wait
            waits[thread.id] = replace(wait, idle=True) if scene.is_idle(thread) else wait
    return waits


def _wait(scene: Scene, thread: Thread) -> Wait | None:
    if thread.task:
        return tasks.task_wait(scene, thread)
    if thread.state == "stopped":
        return kernel.stopped_wait(scene, thread)
    if thread.state == "disk":
        return kernel.disk_wait(scene, thread)
    if thread.wants_gil:
        return locks.gil_wait(scene, thread)
    if wait := rank_wait(scene, thread) or remote_wait(scene, thread):
        return wait
    in_one_place = (
        not is_busy(thread) or bool(thread.activity and thread.activity.same_instruction) or not thread.python
    )
    native = scene.entry(thread, native=True)
    if native and native.text and (scene.entry(thread) or thread.locks or _says_more(scene, thread)):
        native = None
    # Devices and OpenMP are waited for by spinning, so those frames count at full CPU too.
    if native and in_one_place and (scene.is_text or native.kind is not Kind.GIL):
        return _recognised(scene, thread, native)
    if is_busy(thread) and thread.state == "running":
        hinted = source_wait(scene, thread) if in_one_place else None
        return hinted if hinted and hinted.kind is Kind.DEVICE else None
    entry, wanted = scene.entry(thread), locks.wanted_lock(thread)
    top = thread.python[0] if thread.python else None
    if wanted and wanted.kind == "queue":
        return _recognised(scene, thread, entry) if entry else signalling.signalled_wait(scene, thread, Kind.QUEUE_ITEM)
    if wanted and not (entry and top and _is_wrapped(entry, wanted.kind, top.name)):
        return locks.lock_wait(scene, thread, wanted)
    if entry:
        return _recognised(scene, thread, entry)
    if wait := kernel.syscall_wait(scene, thread) or source_wait(scene, thread):
        return wait
    if thread.state == "running" or (thread.state is None and is_busy(thread)):
        return None
    return kernel.unknown_wait(scene, thread)


def _says_more(scene: Scene, thread: Thread) -> bool:
    return bool(kernel.syscall_wait(scene, thread) or source_wait(scene, thread))


def _is_wrapped(entry: Entry, lock_kind: str, function: str) -> bool:
    if entry.kind is Kind.SEMAPHORE or lock_kind == "rlock":
        return False
    on_queue = entry.kind in (Kind.QUEUE_SPACE, Kind.IMPORT_LOCK) and lock_kind in ("process-semaphore", "lock")
    return function in _BUILT_ON_A_LOCK or on_queue


def _recognised(scene: Scene, thread: Thread, entry: Entry) -> Wait:
    kind = entry.kind
    if kind in _IO_WORDING:
        wait = _io_wait(scene, thread, kind)
    elif entry.idle:
        wait = kernel.syscall_wait(scene, thread) or kernel.unknown_wait(scene, thread)
        wait = replace(wait, what=entry.what or wait.what)
    elif kind in _BY_KIND:
        wait = _BY_KIND[kind](scene, thread)
    elif kind in signalling.SIGNALLED_KINDS:
        wait = signalling.signalled_wait(scene, thread, kind)
    elif kind is Kind.REMOTE_CALL:
        workers = working_children(scene, scene.process_of(thread))
        basis, what = Basis.INFERRED if workers else Basis.GUESSED, entry.what or "its workers"
        wait = wait_of(thread, kind, what, basis, releasers=workers or anyone_nearby(scene, thread) or None)
        wait = replace(wait, could_also=() if workers else None)
    elif kind is Kind.THREAD_TEAM:
        wait = replace(kernel.unknown_wait(scene, thread, entry.what), kind=kind, basis=Basis.INFERRED, releasers=None)
    else:
        wait = wait_of(thread, kind, entry.what or kind.value, Basis.INFERRED)
    if entry.retries:
        wait = replace(wait, timed=False, remaining_s=None, facts=wait.facts | {"retries": True})
    return wait


def _io_wait(scene: Scene, thread: Thread, kind: Kind) -> Wait:
    """The kernel knows which descriptor it is. Without that, the frames give at least the kind."""
    wait = kernel.syscall_wait(scene, thread)
    if wait is None and kind in (Kind.PIPE_DATA, Kind.PIPE_SPACE):
        wait = descriptors.blind_pipe_wait(scene, thread, writing=kind is Kind.PIPE_SPACE)
    return wait or wait_of(thread, kind, _IO_WORDING[kind], Basis.INFERRED)

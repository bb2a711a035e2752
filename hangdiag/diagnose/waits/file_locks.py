"""Waits for flock and lockf, and for lock files that are polled."""

from hangdiag.diagnose.index.naming import basename, listed, process_name
from hangdiag.diagnose.index.snapshot_index import SnapshotIndex, loop_frame
from hangdiag.diagnose.waits.common import principals, wait_of
from hangdiag.model import Basis, Facts, Kind, OpenFile, Process, Thread, Wait
from hangdiag.model.snapshot import host_of


def file_lock_wait(index: SnapshotIndex, thread: Thread) -> Wait:
    process, call = index.process_of(thread), thread.syscall
    file = index.file(process, call.fds[0]) if call and call.name == "flock" and call.fds else None
    lock = index.local(thread, "torch.utils.file_baton.wait|filelock._api.acquire")
    path = (
        file.label
        if file
        else lock.value("lock_file_path") or lock.value("_lock_file") or lock.get("_context").value("lock_file")
    )
    hints = (frame.values["lock_file"] for frame in thread.python or () if "lock_file" in frame.values)
    path = path or next(hints, None)
    if file is None and path is None:
        file = _contended_file(index, process) or _only_locked_file(index)
        path = file.label if file else None
    key = file.key if file else _key_of(index, process, str(path))
    polled = not (call and call.name == "flock")
    ends = [(holder, end) for holder, end in index.ends(key) if not (holder is process and end is file and not polled)]
    locked = [(holder, end) for holder, end in ends if end.lock]
    # The owner of a plain lock file usually keeps it open.
    holders = list({holder.id: holder for holder, _ in locked or (ends if polled else ())}.values())
    what = f"the lock on `{basename(str(path))}`" if path else "a file lock"
    facts = Facts(path=path, polled=polled, holders=listed([process_name(holder) for holder in holders], 3))
    if not holders:
        searched = (
            polled and bool(path) and str(path).startswith("/") and "***" not in str(path) and index.has_kernel_facts
        )
        return wait_of(
            thread, Kind.FILE_LOCK, what, Basis.INFERRED, key=key, releasers=() if searched else None, facts=facts
        )
    inside = [holder for holder in holders if holder.in_tree]
    releasers = principals(index, [holder for holder in inside if holder is not process])
    if process in inside and not releasers:
        own = [each for each in process.threads if each.python and each is not thread and _may_hold_file_lock(each)]
        releasers = tuple(each.id for each in own) or (thread.id,)
    scope = tuple(holder.id for holder in holders) if len(inside) == len(holders) and not polled else None
    basis = Basis.OBSERVED if locked else Basis.INFERRED
    return wait_of(
        thread, Kind.FILE_LOCK, what, basis, key=key, releasers=releasers or None, could_also=scope, facts=facts
    )


def _key_of(index: SnapshotIndex, process: Process, path: str) -> str:
    files = (file for each in index.processes.values() if each.host == process.host for file in each.files or ())
    return next((file.key for file in files if file.label == path), f"{host_of(process.id)}/{path}")


def _contended_file(index: SnapshotIndex, process: Process) -> OpenFile | None:
    """A file that the process has open, and that is locked through another descriptor."""
    files = (file for file in process.files or () if file.kind == "file")
    return next((file for file in files if any(end.lock and end is not file for _, end in index.ends(file.key))), None)


def _only_locked_file(index: SnapshotIndex) -> OpenFile | None:
    locked = {file.key: file for each in index.processes.values() for file in each.files or () if file.lock}
    return next(iter(locked.values())) if len(locked) == 1 else None


def _may_hold_file_lock(thread: Thread) -> bool:
    """Of a process's threads, those that may have taken its file lock: the main one, or any that is not a daemon."""
    return bool(thread.is_main or thread.is_daemon is False)


def polls_for_lock(index: SnapshotIndex, thread: Thread) -> bool:
    """Whether a sleeping thread is in a loop that tries for a file lock."""
    loop = loop_frame(thread)
    if loop and loop.values.get("tries_file_lock"):
        return True
    # Native code such as SQLite's retries by itself, with no loop in Python.
    in_native_code = bool(thread.python and thread.python[0].source and "sleep" not in thread.python[0].source)
    may_retry = in_native_code or bool(loop and loop.loop != "endless" and not thread.is_daemon)
    return may_retry and _contended_file(index, index.process_of(thread)) is not None

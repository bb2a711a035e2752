"""Processes outside the tree that have the far end of a pipe, socket or lock that the tree waits on."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress

import psutil
from msgspec.structs import replace

from hangdiag.capture.procfs.files import file_key
from hangdiag.capture.procfs.system import waited_fds
from hangdiag.capture.system import System, process_id
from hangdiag.model import Process, Thread

MAX_OUTSIDERS = 16


def with_outsiders(
    tree: list[Process], system: System, read_fully: Callable[[int], Process | None], ours: Collection[int]
) -> list[Process]:
    pids = [process.pid for process in tree if process.pid]
    awaited = {key for process in tree for key in _awaited_keys(process)}
    found = system.holders(awaited, {*pids, *ours})[:MAX_OUTSIDERS]
    if not found:
        return tree
    launchers: set[int] = set()
    with suppress(psutil.Error):
        launchers = {each.pid for pid in (pids[0], os.getpid()) for each in psutil.Process(pid).parents()}
    outsiders, inherited = [], set[str]()
    for outsider in system.read_processes(found)[0]:
        shared = tuple(file for file in outsider.files or () if file.key in awaited)
        if outsider.pid in launchers:
            inherited.update(file.key for file in shared)
        # Only a process that the job may have left behind is looked into. Any other is just named.
        elif (
            outsider.pid and (outsider.started or 0) >= (tree[0].started or 0) and any(f.kind == "pipe" for f in shared)
        ):
            outsider = read_fully(outsider.pid) or outsider
            outsiders.append(replace(outsider, in_tree=False, orphan=outsider.parent == process_id(1)))
            continue
        outsiders.append(replace(outsider, in_tree=False, threads=(), files=shared, environment={}))
    return [_marked(process, inherited) for process in tree] + outsiders


def _awaited_keys(process: Process) -> set[str]:
    waited = {fd for thread in process.threads for fd in waited_fds(thread)}
    kinds = {kind for thread in process.threads for kind in _kinds_awaited_unseen(thread)}
    files = [file for file in process.files or () if file.fd in waited or (file.kind in kinds and not file.outside)]
    tables = [each.values for each in process.objects.values()]
    tables += [frame.values for thread in process.threads for frame in (thread.python or ())[:2]]
    paths = [path for values in tables for name, path in values.items() if "lock_file" in name]
    keys = {file.peer_key or file.key for file in files if file.kind != "tty" and not file.label.startswith("/dev/")}
    return keys | {file_key(str(path)) for path in paths}


def _kinds_awaited_unseen(thread: Thread) -> tuple[str, ...]:
    """The kinds of file that the thread may be waiting on although its system call names none."""
    if thread.state is None or (thread.syscall and thread.kernel and not waited_fds(thread)):
        return ("pipe", "file")  # The call's arguments could not be read.
    return ("file",) if thread.syscall and thread.syscall.name == "sleep" else ()  # It may be polling for a lock.


def _marked(process: Process, inherited: set[str]) -> Process:
    if process.files is None:
        return process
    files = (replace(file, outside=True) if file.key in inherited else file for file in process.files)
    return replace(process, files=tuple(files))

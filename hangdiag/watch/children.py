"""Lists child processes without reading every process on the machine, where the kernel allows that."""

import contextlib
import os
from collections.abc import Collection

_KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
_FLAGS, _PF_FORKNOEXEC = 6, 0x40


def children_of(parents: Collection[int]) -> dict[int, int]:
    """Each child's pid, with its parent's."""
    if _KERNEL_LISTS_CHILDREN:
        return {child: parent for parent in parents for child in _listed_children(parent, thread_ids(parent))}
    import psutil

    children = {}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            if (parent := psutil.Process(pid).ppid()) in parents:
                children[pid] = parent
    return children


def thread_ids(pid: int) -> list[int]:
    """Empty once the process is gone, and where there is no /proc."""
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def adopted_children() -> list[int]:
    """Our main thread's children: the command and its orphans, but not the collectors that other threads start."""
    return _listed_children(os.getpid(), [os.getpid()])


def is_unexecuted_fork(pid: int) -> bool:
    with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        return bool(int(file.read().rpartition(b")")[2].split()[_FLAGS]) & _PF_FORKNOEXEC)
    return False


def _listed_children(pid: int, tids: list[int]) -> list[int]:
    children: list[int] = []
    for tid in tids:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{tid}/children", "rb", buffering=0) as file:
            children += map(int, file.read().split())
    return children

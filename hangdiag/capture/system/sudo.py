"""With --sudo, a small worker reads as root the /proc files that hangdiag itself is refused."""

import os
import threading
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hangdiag.capture.system.worker_client import Worker

_WAIT_S = 5.0
_lock = threading.Lock()
_worker: "Worker | None" = None


def allow_sudo() -> None:
    """sudo is still not run until something is refused."""
    from hangdiag.capture.system.worker_client import Worker

    global _worker
    _worker = _worker or Worker("proc_files", sudo=True)


def helper_pid() -> int | None:
    """It is hangdiag's child, but no part of the job."""
    return _worker.pid if _worker else None


def release() -> None:
    """End the worker until it is next needed, so that it is not there when the job's tree is ended."""
    with _lock:
        if _worker:
            _worker.close()


def open_for_reading(path: str) -> int:
    """For files such as `mem`, whose permission is checked only when they are opened."""
    try:
        return os.open(path, os.O_RDONLY)
    except PermissionError as refusal:
        return int(_as_root("open", path, refusal))


def read_refused(path: str, refusal: PermissionError) -> bytes:
    """For files such as `syscall`, whose permission is checked at each read."""
    return str(_as_root("read", path, refusal)).encode("latin-1")


def _as_root(method: str, path: str, refusal: PermissionError) -> Any:
    if _worker is None:
        raise refusal
    from hangdiag.capture.workers.channel import Failure

    with _lock:
        try:
            return _worker.ask(method, path, deadline=time.monotonic() + _WAIT_S)
        except Failure:
            raise refusal from None

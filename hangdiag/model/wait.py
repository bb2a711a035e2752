"""The edges of the wait graph."""

from enum import Enum
from typing import Literal

from msgspec import Struct

from hangdiag.model.snapshot import ProcessId
from hangdiag.model.stacks import Basis, Scalar, ThreadId


class Kind(Enum):
    LOCK = "lock"
    SEMAPHORE = "semaphore"
    GIL = "gil"
    IMPORT_LOCK = "import-lock"
    FILE_LOCK = "file-lock"
    CONDITION = "condition"
    EVENT = "event"
    BARRIER = "barrier"
    QUEUE_ITEM = "queue-item"
    QUEUE_SPACE = "queue-space"
    QUEUE_DONE = "queue-done"
    CONNECTION = "pooled-connection"
    FUTURE = "future"
    POOL_RESULT = "pool-result"
    BATCH = "dataloader-batch"
    PIPE_DATA = "pipe-data"
    PIPE_SPACE = "pipe-space"
    FIFO_OPEN = "fifo-open"
    SOCKET = "socket"
    ACCEPT = "accept"
    STDIN = "stdin"
    DISK = "disk"
    THREAD_EXIT = "thread-exit"
    PROCESS_EXIT = "process-exit"
    TASK = "task"
    EVENT_LOOP = "event-loop"
    COLLECTIVE = "collective"
    RENDEZVOUS = "rendezvous"
    REMOTE_CALL = "remote-call"
    THREAD_TEAM = "thread-team"
    DEVICE = "device"
    STOPPED = "stopped"
    TIMER = "timer"
    UNKNOWN = "unknown"


class Wait(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One thread, what it waits for, and who could end the wait."""

    waiter: ThreadId
    kind: Kind
    what: str  # Completes "waits for ...": "lock cache_lock", "the exit of pid 4201".
    basis: Basis
    key: str | None = None  # Equal keys mean the same resource, across processes too.
    # Who is expected to end it. None: we could not find out. Empty: we looked, and nobody is left.
    releasers: tuple[ThreadId, ...] | None = None
    needs: Literal["any", "all"] = "any"
    # Any thread of these processes could end it too. None: so could something that we cannot see.
    could_also: tuple[ProcessId, ...] | None = None
    timed: bool = False
    remaining_s: float | None = None
    idle: bool = False  # A service thread or worker waiting for work, as it does in a healthy program.
    facts: dict[str, Scalar] = {}  # Particulars for the rules.

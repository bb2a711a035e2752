"""The state of queues, pools, futures and the like. Only what is listed here ever leaves the target."""

import math
import re
import signal
import time
from itertools import pairwise

from hangdiag.capture.python.cpython import offsets
from hangdiag.capture.python.cpython.frames import Frames, RawFrame
from hangdiag.capture.python.cpython.heap import CONTAINERS, SCALARS
from hangdiag.model import HeapObject, Scalar
from hangdiag.normalise.redact import mask_text

MAX_REFS = 256
MAX_OBJECTS = 20_000
_SIGNAL_NAMES = {each.value: each.name for each in signal.Signals}
_LOCKING_NAMES = frozenset(("O_EXCL", "LOCK_NB", "FileExistsError"))
_EXISTENCE_NAMES = frozenset(("exists", "isfile", "is_file", "lexists"))
_LOCK_LIBRARY = re.compile(r"/(?:filelock|portalocker|lockfile|flufl/lock)/|/process_lock\.py")
_LOCK_PATH = re.compile(r"[/.](?:lock|lck|pid)$", re.IGNORECASE)

# Locals, by the module that the frame is in.
_LOCALS = {
    module: frozenset(names.split())
    for module, names in {
        "threading": "self timeout",
        "queue": "self timeout",
        "subprocess": "self timeout",
        "importlib._bootstrap": "self name",
        "concurrent.futures._base": "self timeout fs pending",
        "concurrent.futures.thread": "self work_item work_queue t",
        "concurrent.futures.process": "self",
        "multiprocessing.pool": "self timeout job maxtasks",
        "multiprocessing.process": "self timeout",
        "multiprocessing.popen_fork": "self timeout",
        "multiprocessing.queues": "self timeout",
        "multiprocessing.synchronize": "self timeout",
        "asyncio.base_events": "self future",
        "asyncio.runners": "self task loop",
        "asyncio.tasks": "delay timeout fut fs done todo",
        "asyncio.taskgroups": "self",
        "asyncio.locks": "self",
        "asyncio.queues": "self",
        "asyncio.streams": "self",
        "asyncio.subprocess": "self",
        "asyncio.base_subprocess": "self",
        "asyncio.selector_events": "sock",
        "urllib3.connectionpool": "self timeout",
        "filelock._api": "self timeout",
        "torch.utils.file_baton": "self",
        "torch.utils.data.dataloader": "self",
        "torch.distributed.distributed_c10d": "rank world_size src dst group_src group_dst group_rank group_size",
        "torch.distributed.rendezvous": "rank world_size hostname port",
        "ray._private.worker": "object_refs ray_waitables timeout",
        "_pytest.runner": "item when",
    }.items()
}
# Attributes, by class. After a "#" only a container's length is kept, and none of its items.
_ATTRIBUTES = {
    name: attributes.split()
    for name, attributes in {
        "threading.Thread": "_ident _name",
        "threading.Timer": "interval",
        "threading.Semaphore": "_value",
        "threading.Barrier": "_parties _count",
        "queue.Queue": "maxsize unfinished_tasks #queue",
        "subprocess.Popen": "pid returncode",
        "_frozen_importlib._ModuleLock": "name owner",
        "concurrent.futures._base.Future": "_state _done_callbacks",
        "concurrent.futures.thread._WorkItem": "future",
        "concurrent.futures.thread.ThreadPoolExecutor": "_max_workers _work_queue",
        "concurrent.futures.process.ProcessPoolExecutor": "_executor_manager_thread _queue_management_thread",
        "concurrent.futures.process._ExecutorManagerThread": "processes pending_work_items",
        "concurrent.futures.process._WorkItem": "future",
        "multiprocessing.process.BaseProcess": "_name _popen",
        "multiprocessing.popen_fork.Popen": "pid returncode",
        "multiprocessing.queues.Queue": "_maxsize _reader",
        "multiprocessing.connection._ConnectionBase": "_handle",
        "multiprocessing.pool.Pool": "_pool _processes _maxtasksperchild _result_handler _task_handler _state #_cache",
        "multiprocessing.pool.ApplyResult": "_pool _job _number_left",
        "multiprocessing.pool.IMapIterator": "_pool _job",
        "asyncio.runners.Runner": "_loop",
        "asyncio.base_events.BaseEventLoop": "_thread_id",
        "asyncio.tasks._GatheringFuture": "_children",
        "asyncio.taskgroups.TaskGroup": "_tasks",
        "asyncio.locks.Semaphore": "_value",
        "asyncio.queues.Queue": "_maxsize _unfinished_tasks #_queue",
        "asyncio.streams.StreamReader": "_transport",
        "asyncio.streams.StreamWriter": "_transport",
        "asyncio.sslproto._SSLProtocolTransport": "_ssl_protocol",
        "asyncio.sslproto.SSLProtocol": "_transport",
        "asyncio.selector_events._SelectorTransport": "_sock_fd",
        "asyncio.unix_events._UnixReadPipeTransport": "_fileno",
        "asyncio.unix_events._UnixWritePipeTransport": "_fileno",
        "asyncio.base_subprocess.BaseSubprocessTransport": "_pid",
        "asyncio.subprocess.Process": "pid",
        "urllib3.connectionpool.HTTPConnectionPool": "host port pool",
        "filelock._api.BaseFileLock": "_context _lock_file",
        "filelock._api.FileLockContext": "lock_file",
        "torch.utils.file_baton.FileBaton": "lock_file_path",
        "torch.utils.data.dataloader._MultiProcessingDataLoaderIter": "_workers _timeout",
        "_pytest.nodes.Node": "_nodeid",
    }.items()
}


class StateReader:
    def __init__(self, frames: Frames) -> None:
        self._frames, self._heap = frames, frames.heap
        self.objects: dict[int, HeapObject] = {}
        self._described: dict[object, tuple[dict[str, Scalar], dict[str, tuple[int, ...]]]] = {}

    def locals_of(self, frame: RawFrame, module: str | None) -> tuple[dict[str, Scalar], dict[str, tuple[int, ...]]]:
        if module not in _LOCALS:
            return {}, {}
        named = self._frames.variables(frame, _LOCALS[module])
        key = tuple(named.items())  # Many threads wait on the same object.
        if key not in self._described:
            self._described[key] = self._describe(named)
        return self._described[key]

    def signal_of(self, frame: RawFrame) -> dict[str, Scalar]:
        """The signal, if this is a handler: one is called with the signal's number and the interrupted frame."""
        heap = self._heap
        with heap.reading("a frame's variables"):
            arguments = list(self._frames.variables(frame).values())[:4]
            arguments += [item for each in arguments if heap.is_a(each, "tuple") for item in heap.items(each, 3)]
            for number, interrupted in pairwise(arguments):
                if heap.is_a(interrupted, "frame") and heap.is_a(number, "int"):
                    return {"signal": _SIGNAL_NAMES.get(heap.integer(number), "signal")}
        return {}

    def lock_file_of(self, frame: RawFrame) -> dict[str, Scalar]:
        """Whether a loop's own code tries for a file lock, and the lock file's path if it is at hand."""
        heap, names = self._heap, frame.code.names
        tries = bool(_LOCKING_NAMES.intersection(names)) or bool(_LOCK_LIBRARY.search(frame.code.file))
        if not tries and not _EXISTENCE_NAMES.intersection(names):
            return {}
        with heap.reading("a lock file's path"):
            nearby = list(self._frames.variables(frame).values())
            nearby += [
                value
                for each in nearby
                for name, value in heap.attributes(each).items()
                if name in names or "lock" in name
            ]
            nearby += [value for name, value in heap.namespace(frame.globals).items() if name in names]
            texts = (heap.scalar(heap.attributes(each).get("_str", each)) for each in nearby)
            if path := next((text for text in texts if isinstance(text, str) and _LOCK_PATH.search(text)), None):
                return {"tries_file_lock": True, "lock_file": mask_text(path)}
        return {"tries_file_lock": True} if tries else {}

    def _describe(self, named: dict[str, int]) -> tuple[dict[str, Scalar], dict[str, tuple[int, ...]]]:
        heap = self._heap
        values: dict[str, Scalar] = {}
        refs: dict[str, tuple[int, ...]] = {}
        for marked, address in named.items():
            name = marked.lstrip("#")
            with heap.reading("the state of a queue, pool or future"):
                builtin = heap.type_of(address).builtin
                if builtin in SCALARS:
                    values[name] = _storable(heap.scalar(address))
                elif builtin in CONTAINERS:
                    values[name] = heap.length(address)
                    if name == marked:
                        refs[name] = tuple(map(self.add, heap.items(address, MAX_REFS)))
                else:
                    refs[name] = (self.add(address),)
        return values, refs

    def add(self, address: int) -> int:
        if address in self.objects or len(self.objects) >= MAX_OBJECTS:
            return address
        heap = self._heap
        kind = heap.type_of(address)
        types = kind.names[:-1]
        self.objects[address] = HeapObject(types=types)  # First, because objects refer to each other.
        wanted = [name for each in types for name in _ATTRIBUTES.get(each, ())]
        attributes = heap.attributes(address) if wanted else {}
        named = {name: attributes[bare] for name in wanted if (bare := name.lstrip("#")) in attributes}
        if kind.builtin == "function" and (futures := self._futures_in_closure(address)):
            named = {"future": futures[0]}
        if "_queue.SimpleQueue" in types:
            self.objects[address] = HeapObject(types=types, refs={"futures": self._queued_futures(address)})
        elif named:
            values, refs = self._describe(named)
            if "asyncio.base_events.BaseEventLoop" in types:
                values |= self._next_timer(attributes.get("_scheduled", 0))
            self.objects[address] = HeapObject(types=types, values=values, refs=refs)
        return address

    def _next_timer(self, scheduled: int) -> dict[str, Scalar]:
        """When the loop's next timeout or delayed call is due. A task's own sleep is seen in its frames."""
        heap, due = self._heap, []
        for handle in heap.items(scheduled, MAX_REFS):
            callback, when = heap.get(handle, "_callback"), heap.scalar(heap.get(handle, "_when"))
            name = heap.is_a(callback, "function") and self._frames.function_code(callback).name
            ends_sleep = name == "_set_result_unless_cancelled"
            if (
                isinstance(when, float)
                and math.isfinite(when)
                and not ends_sleep
                and not heap.is_a(callback, "NoneType")
            ):
                due.append(when)
        return {"next_timer_s": round(max(min(due) - time.monotonic(), 0), 3)} if due else {}

    def _queued_futures(self, queue: int) -> tuple[int, ...]:
        """The futures of the work items in a thread pool's queue."""
        heap = self._heap
        if heap.minor < 13:
            items = heap.items(heap.field(queue, offsets.QUEUE_LIST), 4 * MAX_REFS)
        else:  # A ring buffer.
            first, table, capacity, count = heap.memory.words(queue + heap.head + 8 * offsets.QUEUE_RING, 4)
            places = (table + 8 * ((first + index) % capacity) for index in range(min(count, 4 * MAX_REFS)))
            items = tuple(map(heap.memory.word, places))
        return tuple(
            heap.get(item, "future") for item in items if heap.is_a(item, "concurrent.futures.thread._WorkItem")
        )

    def _futures_in_closure(self, function: int) -> list[int]:
        """The asyncio future that a callback ties to a thread pool's future: nothing else links the two."""
        heap = self._heap
        held = [heap.field(cell, 0) for cell in heap.items(heap.get(function, "__closure__"), 16)]
        return [each for each in held if heap.is_a(each, "_asyncio.Future")]


def _storable(value: Scalar) -> Scalar:
    if isinstance(value, str):
        return mask_text(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return None if isinstance(value, int) and not -(1 << 63) <= value < 1 << 64 else value

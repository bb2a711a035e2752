"""asyncio's tasks: each one's await chain, and the future that it is suspended on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest

from hangdiag.capture.python.cpython import offsets
from hangdiag.capture.python.cpython.frames import RawFrame
from hangdiag.capture.python.cpython.heap import CONTAINERS
from hangdiag.capture.python.cpython.interpreter import Interpreter, ThreadState
from hangdiag.capture.python.cpython.tasks import MAX_TASKS, RawTask, TaskReader
from hangdiag.capture.system.memory import ReadError

_MAX_LISTED = 250_000


class Reader(TaskReader):
    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter, self._frames, self._heap = interpreter, interpreter.frames, interpreter.heap
        self.left_out = 0

    def is_in_use(self, frames: Iterable[RawFrame]) -> bool:
        return any("/asyncio/" in frame.code.file for frame in frames)

    def tasks(self, threads: Sequence[ThreadState]) -> list[RawTask]:
        module = self._interpreter.module("asyncio.tasks")
        if not module:
            return []
        addresses = dict.fromkeys(self._registered(module))
        if self._heap.minor >= 14:
            addresses |= dict.fromkeys(task for thread in threads for task in self._listed(thread.address))
        self.left_out = max(len(addresses) - MAX_TASKS, 0)
        found = self._read_all(self._some_of_each_kind(list(addresses)) if self.left_out else addresses)
        if self._heap.minor >= 14:  # A finished task leaves the list, so it is found where the program keeps it.
            kept = (task for each in found[:50] for frame in each.frames for task in self._kept_in(frame))
            found += self._read_all({task for task in kept if task not in addresses})
        return found

    def _read_all(self, addresses: Iterable[int]) -> list[RawTask]:
        found: list[RawTask] = []
        for address in addresses:
            with self._heap.reading("asyncio's tasks"):
                if task := self._read(address):
                    found.append(task)
        return found

    def _some_of_each_kind(self, addresses: Sequence[int]) -> Iterable[int]:
        """The one task that matters is seldom among thousands that run the same coroutine."""
        heap, kinds = self._heap, defaultdict(list)
        coroutine_at = name_at = None
        for address in addresses:
            name = 0
            with suppress(ReadError):
                coroutine_at = coroutine_at or self._coroutine_field(address)[1]
                if coroutine_at:
                    coroutine = heap.field(address, coroutine_at)
                    name_at = self._name_field(coroutine) if name_at is None else name_at
                    name = heap.field(coroutine, name_at or 0)
            kinds[name].append(address)
        return islice(filter(None, chain.from_iterable(zip_longest(*kinds.values()))), MAX_TASKS)

    def _registered(self, module: int) -> Iterator[int]:
        heap = self._heap
        for name in ("_all_tasks", "_scheduled_tasks"):
            for reference in heap.items(heap.get(module, name, "data"), _MAX_LISTED):
                yield heap.field(reference, 0)

    def _listed(self, state: int) -> list[int]:
        """From 3.14 a thread's tasks are in a circular list, whose place in both structures moves between releases."""
        memory, heap = self._heap.memory, self._heap
        for index, node in enumerate(memory.words(state, offsets.THREAD_TASKS_WITHIN)):
            head, back = state + 8 * index, 0
            with suppress(ReadError):
                if node != head and node > 0xFFFF and memory.word(node + 8) == head:
                    back = next((at for at in offsets.TASK_NODE_BYTES if heap.is_a(node - at, "_asyncio.Task")), 0)
            tasks: list[int] = []
            with heap.reading("asyncio's tasks"):
                while back and node != head and len(tasks) < _MAX_LISTED:
                    tasks.append(node - back)
                    node = memory.word(node)
            if tasks:
                return tasks
        return []

    def _kept_in(self, frame: RawFrame) -> list[int]:
        heap = self._heap
        found: list[int] = []
        with heap.reading("asyncio's tasks"):
            values = list(self._frames.variables(frame).values())
            values += [value for name, value in heap.namespace(frame.globals).items() if name in frame.code.names]
            for value in values[:]:
                if heap.type_of(value).is_class:
                    values += heap.attributes(value).values()
            for value in values:
                found += heap.items(value, 64) if heap.type_of(value).builtin in CONTAINERS else [value]
        return [each for each in found if heap.is_a(each, "_asyncio.Task")]

    def _read(self, address: int) -> RawTask | None:
        heap, types = self._heap, self._heap.type_of(address).names
        if "_asyncio.Task" in types:
            fields, at = self._coroutine_field(address)
            if at is None:
                return None
            loop, exception = fields[offsets.FUTURE_LOOP], fields[offsets.FUTURE_EXCEPTION]
            awaits, coroutine, name = fields[at - 1 : at + 2]
            unretrieved = heap.memory.read(address + heap.head + offsets.FUTURE_UNRETRIEVED_BYTE[heap.minor], 1)[0] & 1
        elif "asyncio.tasks.Task" in types:
            loop, exception, awaits, coroutine, name, flag = (
                heap.get(address, attribute)
                for attribute in ("_loop", "_exception", "_fut_waiter", "_coro", "_name", "_Future__log_traceback")
            )
            awaits, unretrieved = 0 if heap.is_a(awaits, "NoneType") else awaits, bool(heap.scalar(flag))
            if not self._frames.is_generator(coroutine):
                return None
        else:
            return None
        given = heap.scalar(name)
        label = given if isinstance(given, str) else f"Task-{given}"
        if unretrieved and heap.is_a(exception, "BaseException"):
            failure = heap.type_of(exception).name
            return RawTask(address, self._coroutine_name(coroutine) or label, loop, 0, [], failure)
        frames = self._frames.await_chain(coroutine)
        return RawTask(address, label, loop, awaits, frames) if frames else None

    def _coroutine_field(self, task: int) -> tuple[tuple[int, ...], int | None]:
        """A native task's fields, and which is its coroutine. The awaited future is before it, and the name after."""
        heap = self._heap
        size = next((base.size for base in heap.type_of(task).mro if base.name == "_asyncio.Task"), heap.head)
        fields = heap.memory.words(task + heap.head, (size - heap.head) // 8)
        places = range(offsets.TASK_COROUTINE_FROM, len(fields) - 1)
        return fields, next((at for at in places if self._frames.is_generator(fields[at])), None)

    def _name_field(self, coroutine: int) -> int | None:
        return next((at for at in range(6) if self._heap.is_a(self._heap.field(coroutine, at), "str")), None)

    def _coroutine_name(self, coroutine: int) -> str | None:
        at = self._name_field(coroutine)
        return None if at is None else self._heap.text(self._heap.field(coroutine, at))

"""`python -m asyncio ps` and `pstree`."""

import re
from itertools import pairwise

from hangdiag.model import Frame, Task
from hangdiag.normalise.frames import python_frame
from hangdiag.traces.dumps import Stack
from hangdiag.traces.formats.reader import Reader, Stream

_ROW = re.compile(r"(?P<tid>\d{1,19}) +(?P<task>0x[0-9a-f]{6,16}) +(?P<middle>\S.*) (?P<awaiter>0x[0-9a-f]{1,16})$")
_BRANCH = re.compile(
    r"(?P<margin>[ │]*)[└├]── +(?:\(T\) (?P<task>.+)|(?P<function>\S+) (?P<file>.+):(?P<line>\d{1,9})$)"
)
_CYCLE = re.compile(r"cycle: (.+ → .+)")
_NAME_WIDTH = 20

# The table gives no files, so asyncio's own coroutines are known by name.
_FILES = {
    **dict.fromkeys(("Event", "Lock", "Condition", "Semaphore", "Barrier", "_ContextManagerMixin"), "asyncio/locks.py"),
    **dict.fromkeys(("sleep", "wait", "_wait", "wait_for", "_AsCompletedIterator"), "asyncio/tasks.py"),
    **dict.fromkeys(("StreamReader", "StreamWriter", "FlowControlMixin"), "asyncio/streams.py"),
    "Queue": "asyncio/queues.py",
    "TaskGroup": "asyncio/taskgroups.py",
    "Server": "asyncio/base_events.py",
    "to_thread": "asyncio/threads.py",
}


class AsyncioReader(Reader):
    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._tasks: dict[str, Stack] = {}
        self._path: list[tuple[int, Stack, int]] = []  # Column, task, and the depth in its stack.

    def read(self, line: str) -> bool:
        text = line.strip()
        if text.startswith("tid  ") and "task id" in text:
            self.pause()
        elif (branch := _BRANCH.match(line)) and (branch["task"] or self._path or branch["file"].endswith(".py")):
            self._read_branch(branch)
        elif row := _ROW.match(text):
            self._read_row(row)
        elif cycle := _CYCLE.match(text):
            for waiter, awaited in pairwise(cycle[1].split(" → ")):
                self._task(awaited, awaited).awaited_by.append(self._task(waiter, waiter))
        else:
            return False
        return True

    def pause(self) -> None:
        self._dump, self._tasks, self._path = None, {}, []

    def _task(self, label: str, name: str | None) -> Stack:
        dump = self._dump or self.new_dump("asyncio", lists_all_threads=True)
        if label not in self._tasks:
            self._tasks[label] = self.new_stack(dump, Stack(label=label, task=Task()))
        task = self._tasks[label]
        task.name = name or task.name
        return task

    def _read_row(self, row: re.Match[str]) -> None:
        middle = row["middle"].rstrip()
        # A value that fills its column is followed by only one space.
        end = middle.find(" ", _NAME_WIDTH) if "  " not in middle[: _NAME_WIDTH + 2] else middle.find("  ")
        name, rest = (middle[:end], middle[end:]) if end > 0 else (middle, "")
        words = rest.split()
        coroutines = words[:1]
        while words[len(coroutines) * 2 - 1 : len(coroutines) * 2] == ["->"] and len(words) > len(coroutines) * 2:
            coroutines.append(words[len(coroutines) * 2])
        task = self._task(row["task"], name)
        if not task.python:
            for coroutine in coroutines:
                task.add(_coroutine(coroutine))
        if int(row["awaiter"], 16):
            task.awaited_by.append(self._task(row["awaiter"], None))

    def _read_branch(self, branch: re.Match[str]) -> None:
        column = branch.end("margin")
        while self._path and self._path[-1][0] >= column:
            self._path.pop()
        if branch["task"]:
            known = self._tasks.get(branch["task"])
            if known and not self._path and known.python:  # The tree is printed again.
                self.pause()
            task = self._task(branch["task"], branch["task"])
            if self._path:
                task.awaited_by.append(self._path[-1][1])
            self._path.append((column, task, 0))
            return
        _, task, depth = self._path[-1] if self._path else (0, self._task("", None), 0)
        if depth == len(task.python):  # A task with several awaiters is printed under each.
            task.add(python_frame(branch["function"], branch["file"], int(branch["line"])), inner=True)
        self._path.append((column, task, depth + 1))


def _coroutine(name: str) -> Frame:
    file = _FILES.get(name.partition(".")[0])
    return python_frame(name, file) if file else Frame(function=name, origin="user")

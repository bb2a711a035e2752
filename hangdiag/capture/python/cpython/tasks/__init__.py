"""One module for each async runtime, named after it and found by being here. Each defines a class `Reader`."""

import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol

from hangdiag.capture.python.cpython.frames import RawFrame
from hangdiag.capture.python.cpython.interpreter import Interpreter, ThreadState

MAX_TASKS = 5000


@dataclass(slots=True)
class RawTask:
    address: int
    name: str
    loop: int
    awaits: int
    frames: list[RawFrame]
    failure: str | None = None


class TaskReader(Protocol):
    left_out: int  # How many tasks there were beyond MAX_TASKS.

    def is_in_use(self, frames: Iterable[RawFrame]) -> bool:
        """Whether the threads' frames show this runtime."""

    def tasks(self, threads: Sequence[ThreadState]) -> list[RawTask]:
        """Pending tasks, and those that died of an exception that nobody retrieved."""


@cache
def task_readers() -> dict[str, Callable[[Interpreter], TaskReader]]:
    # msgspec knows a default by identity, so only an interned "asyncio" is left out of report.json.
    names = (sys.intern(module.name) for module in pkgutil.iter_modules(__path__))
    return {name: importlib.import_module(f"{__name__}.{name}").Reader for name in names}

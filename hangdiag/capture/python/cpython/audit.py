"""The interpreter's part of an audit: heartbeats, signal handlers, code that catches Ctrl-C or may set an alarm."""

import ast
import re
import signal
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import dropwhile

from msgspec.structs import replace

from hangdiag.capture.python.cpython.code import Code
from hangdiag.capture.python.cpython.frames import RawFrame
from hangdiag.capture.python.cpython.handlers import python_handlers
from hangdiag.capture.python.cpython.inert import is_inert
from hangdiag.capture.python.cpython.interpreter import Interpreter
from hangdiag.capture.python.cpython.reach import Reach
from hangdiag.capture.python.source import Scope
from hangdiag.capture.system.base import signal_name
from hangdiag.capture.system.procfs.audit import NAMES_ALARM
from hangdiag.model import Audit, Origin, Process

_BUDGET_S = 0.5  # Of CPU time, for each process's heartbeats.
_EXIT_STACK = "contextlib._BaseExitStack"
_PASSES_DESCRIPTORS = re.compile(r"SCM_RIGHTS|send_?fds|send_handle|DupFd")
# These turn it into an exit status or another error. Only the code that called them can then go on.
_CONVERTS_CTRL_C = re.compile(r"/(?:_pytest|pytest|pluggy|xdist|execnet|click|typer|unittest)/")
# These catch it only to clean up.
_RAISES_CTRL_C_AGAIN = re.compile(
    r"/(?:asyncio|concurrent|multiprocessing|importlib)/|/(?:subprocess|threading|selectors|runpy|os)\.py$|^<frozen "
)
# What a `with` block may be on, and still let Ctrl-C through.
_PLAIN_MANAGER = re.compile(r"(_thread|_io|threading|subprocess|socket|tempfile|concurrent|multiprocessing|asyncio)\.")


class Auditor:
    def __init__(
        self, interpreter: Interpreter, origin_of: Callable[[Code], Origin], scope_of: Callable[[RawFrame], Scope]
    ) -> None:
        self._interpreter, self._frames, self._heap = interpreter, interpreter.frames, interpreter.heap
        self._origin_of, self._scope_of = origin_of, scope_of

    def check(
        self, audit: Audit, process: Process, stacks: Mapping[int, Sequence[RawFrame]], tasks: Sequence[RawFrame]
    ) -> Audit:
        """`stacks` is by tid. `tasks` has the frames of every task."""
        handlers = python_handlers(self._interpreter) or {}
        names = {*audit.handlers, *map(signal_name, handlers)}
        interrupted = (*stacks.get(process.pid or 0, ()), *tasks)
        if self._only_interrupts(handlers.get(signal.SIGINT, 0)):
            names.discard("SIGINT")
        locks = {use.address for each in process.threads for use in each.locks or () if use.role == "wants"}
        deadline, awake = time.process_time() + _BUDGET_S, sorted(stacks.keys() - set(audit.endless))
        in_time = (tid for tid in awake if time.process_time() < deadline)
        words = self._words_in_code([each for stack in stacks.values() for each in stack])
        # A descriptor on its way through a socket is open in no process, so the far ends that we see may not be all.
        doubted = _on_other_processes(process) if any(map(_PASSES_DESCRIPTORS.fullmatch, words)) else ()
        return replace(
            audit,
            endless=tuple(tid for tid in audit.endless if tid not in doubted),
            inert=tuple(tid for tid in in_time if is_inert(self._interpreter, stacks[tid], self._is_stdlib, locks)),
            handlers=tuple(sorted(names)),
            catches_interrupt=audit.catches_interrupt or (signal.SIGINT in handlers and self._may_go_on(interrupted)),
            handler_reaches_lock=self._may_release(handlers.values(), locks),
            may_have_timer=audit.may_have_timer or any(map(NAMES_ALARM.search, words)),
        )

    def _may_release(self, handlers: Iterable[int], locks: Iterable[int | None]) -> bool:
        reach = Reach(self._frames, self._is_stdlib)
        is_whole = reach.explore((), handlers)
        # A call by a computed name cannot be followed, and an ExitStack releases without the word.
        is_indirect = "getattr" in reach.names or any(self._heap.is_a(each, _EXIT_STACK) for each in reach.objects)
        return is_indirect or ("release" in reach.names and not (is_whole and reach.objects.isdisjoint(locks)))

    def _is_stdlib(self, code: Code) -> bool:
        return self._origin_of(code) == "stdlib"

    def _only_interrupts(self, handler: int) -> bool:
        """Python's own handler for Ctrl-C, or the one that asyncio.run puts in its place."""
        heap = self._heap
        if heap.is_a(handler, "functools.partial"):
            return heap.is_a(heap.bound_to(heap.get(handler, "func")), "asyncio.runners.Runner")
        return bool(handler) and handler == heap.get(self._interpreter.module("_signal"), "default_int_handler")

    def _may_catch_interrupt(self, frame: RawFrame) -> bool:
        if frame.code.name.endswith(("_shutdown", "__del__")):  # Python prints a Ctrl-C in these, and goes on.
            return True
        file = frame.code.file
        if self._origin_of(frame.code) != "user" and (
            _RAISES_CTRL_C_AGAIN.search(file) or _CONVERTS_CTRL_C.search(file)
        ):
            return False
        managers = (self._heap.type_of(each).name for each in self._frames.managers(frame))
        caught = self._scope_of(frame).catches
        lets_through = caught is not None and all(self._is_ordinary_error(each, frame) for each in caught)
        return not (lets_through and all(map(_PLAIN_MANAGER.match, managers)))

    def _is_ordinary_error(self, name: ast.expr, frame: RawFrame) -> bool:
        """Neither KeyboardInterrupt nor asyncio's cancellation is an Exception."""
        heap, builtins = self._heap, self._interpreter.module("builtins")
        found = self._frames.evaluate(name, frame) or heap.get(builtins, ast.unparse(name))
        return heap.is_a(found, "type") and "Exception" in heap.type_at(found).names

    def _may_go_on(self, frames: Sequence[RawFrame]) -> bool:
        has_own_hook = self._interpreter.sys.get("excepthook") != self._interpreter.sys.get("__excepthook__")
        callers = dropwhile(lambda frame: not _CONVERTS_CTRL_C.search(frame.code.file), frames)
        gets_result = any(self._origin_of(each.code) == "user" and "/bin/" not in each.code.file for each in callers)
        has_hidden_frames = bool(self._interpreter.module("greenlet"))
        return has_own_hook or gets_result or has_hidden_frames or any(map(self._may_catch_interrupt, frames))

    def _words_in_code(self, frames: Sequence[RawFrame]) -> list[str]:
        """The names in code that is running or that the user's code can call, and the texts that the user wrote."""
        heap, reach = self._heap, Reach(self._frames, self._is_stdlib)
        reach.explore([frame for frame in frames if self._origin_of(frame.code) == "user"])
        codes = reach.code | {frame.code for frame in frames if not self._is_stdlib(frame.code)}
        constants = [each for code in codes if self._origin_of(code) == "user" for each in heap.items(code.constants)]
        constants += [item for each in constants if heap.is_a(each, "tuple") for item in heap.items(each)]
        texts = [heap.text(each) for each in constants if heap.is_a(each, "str")]
        return [*texts, *(name for code in codes for name in code.names)]


def _on_other_processes(process: Process) -> set[int | None]:
    return {each.tid for each in process.threads if each.syscall and each.syscall.name != "futex"}

"""The interpreter's part of an audit: what each thread's code, and each signal handler, could do to a deadlock."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from hangdiag.capture.cpython.code import Code
from hangdiag.capture.cpython.frames import RawFrame
from hangdiag.capture.cpython.handlers import python_handlers
from hangdiag.capture.cpython.heap import CONTAINERS, SCALARS, Type
from hangdiag.capture.cpython.interpreter import Interpreter
from hangdiag.capture.cpython.reach import INTERRUPTING, MAX_ITEMS, MAX_OBJECTS, Reach
from hangdiag.capture.memory import ReadError
from hangdiag.capture.procfs.audit import signal_name
from hangdiag.model import Audit, Origin, Process
from hangdiag.traces.frames import python_frame

_BUDGET_S = 0.5  # Of CPU time, for each process.
_TIMERS = frozenset(("alarm", "setitimer"))
_CATCH_CTRL_C = frozenset(("KeyboardInterrupt", "BaseException"))
_PROGRAMS = "system popen fork execv execve execl execvp execlp posix_spawn posix_spawnp pidfd_send_signal prlimit"
_BY_COMPUTED_NAME = "getattr vars globals __dict__ eval exec __import__ attrgetter methodcaller"
# The standard library is not searched, so to reach one of these parts of it is to be able to do anything.
_MODULES = (
    "subprocess multiprocessing _multiprocessing concurrent asyncio _asyncio sched socketserver signal _signal"
    " ctypes _ctypes faulthandler importlib runpy pickle _pickle pty bdb gc"
)
_BREAKS_WAITS = frozenset(f"{INTERRUPTING} {_PROGRAMS} {_BY_COMPUTED_NAME} {_MODULES}".split()) | _TIMERS
_LARGEST_NATIVE_OBJECT = 256
_PLAIN_BASES = ("object", "threading.Thread", "abc.ABC", "typing.Generic")


def with_python_checked(
    audit: Audit,
    process: Process,
    interpreter: Interpreter,
    stacks: Mapping[int, Sequence[RawFrame]],
    origin_of: Callable[[Code], Origin],
) -> Audit:
    uses = (use for thread in process.threads for use in thread.locks or ())
    # A lock that records its owner can be released by nobody else.
    locks = {use.address for use in uses if use.role == "wants" and use.address and not use.owner_ident}

    def search(*followed: Origin) -> _Search:
        return _Search(interpreter, lambda code: origin_of(code) not in followed)

    main = stacks.get(process.pid or 0, ())
    own_code = search("user")
    own_code.follow([frame for stack in stacks.values() for frame in stack])
    handlers = python_handlers(interpreter)
    own = {number: each for number, each in (handlers or {}).items() if not _only_interrupts(interpreter, each)}
    handler_code = search("user", "library", "unknown")
    handler_code.follow((), own.values())
    names = {*audit.handlers, *map(signal_name, own)} - {
        signal_name(each) for each in handlers or () if each not in own
    }
    if any(_CATCH_CTRL_C.intersection(frame.code.names) and origin_of(frame.code) == "user" for frame in main):
        names.add("SIGINT")

    heap = interpreter.heap
    on_error = heap.get(interpreter.module("threading"), "excepthook")  # Any thread can get there.
    is_own = heap.is_a(on_error, "function") and origin_of(interpreter.frames.function_code(on_error)) == "user"
    hooks = [on_error] if is_own else []
    harmless, deadline, endless = [], time.process_time() + _BUDGET_S, set(audit.endless)
    for tid in sorted(stacks, key=lambda tid: tid in endless):
        code = search("user", "library", "unknown")
        is_whole = time.process_time() < deadline and code.follow(stacks[tid], hooks)
        if is_whole and code.names.isdisjoint(_BREAKS_WAITS) and code.objects.isdisjoint(locks):
            harmless.append(tid)
    return replace(
        audit,
        harmless=tuple(harmless),
        handlers=tuple(sorted(names)),
        handler_reaches_lock="release" in handler_code.names and not handler_code.objects.isdisjoint(locks),
        may_have_timer=audit.may_have_timer or not _TIMERS.isdisjoint(own_code.names),
    )


def _only_interrupts(interpreter: Interpreter, handler: int) -> bool:
    """Python's own handler for Ctrl-C, or the one that asyncio.run puts in its place."""
    heap = interpreter.heap
    if heap.is_a(handler, "functools.partial"):
        return heap.is_a(heap.bound_to(heap.get(handler, "func")), "asyncio.runners.Runner")
    return handler == heap.get(interpreter.module("_signal"), "default_int_handler")


class _Search(Reach):
    """Reach, erring the other way: it also goes wherever code that it cannot read might, and admits to every cut."""

    def __init__(self, interpreter: Interpreter, is_unread: Callable[[Code], bool]) -> None:
        super().__init__(interpreter.frames, is_unread)
        self._interpreter = interpreter
        self._is_whole = True
        self._known_names: set[str] = set()  # Every global and attribute that was come across.
        self._imports: set[str] = set()  # Names that a function may bind by `import`.

    def follow(self, stack: Sequence[RawFrame], objects: Iterable[int] = ()) -> bool:
        """False when the search was cut short, so that the code may do anything."""
        self._add_name("run")  # Thread.start() calls it.
        self._pending += objects
        try:
            for frame in stack:
                self._add_frame(frame)
        except ReadError:
            self._is_whole = False
        while self._pending and len(self.objects) < MAX_OBJECTS:
            try:
                if (address := self._pending.pop()) and address not in self.objects:
                    self._visit(address)
            except ReadError:
                self._is_whole = False
        return self._is_whole and not self._pending and self._imports <= self._known_names

    def _add_frame(self, frame: RawFrame) -> None:
        if self._is_stdlib(frame.code):
            self._add_module(python_frame(frame.code.name, frame.code.file).module)
        else:
            self._add_code(frame.code, frame.globals)
        # A module that is still running may import and define anything.
        self._is_whole &= frame.code.name != "<module>"
        self._pending += [*self._frames.variables(frame).values(), *frame.live]

    def _add_module(self, name: object) -> None:
        package = str(name).partition(".")[0]
        if package == "logging":  # Its functions use the root logger, whose handlers may be the program's.
            self._pending.append(self._heap.get(self._interpreter.module(package), "root"))
        self.names.add(package)

    def _add_code(self, code: Code, module_globals: int) -> None:
        if code not in self._code:
            loaded = {name: module for name in code.names if (module := self._interpreter.module(name))}
            self._pending += [module for name, module in loaded.items() if self._may_import(code, name, module)]
            self._known_names.update(loaded)
            self._imports.update(name for name in code.names if name.partition(".")[0] in code.variables)
        super()._add_code(code, module_globals)

    def _may_import(self, code: Code, name: str, module: int) -> bool:
        """`time` or `signal` is as often an attribute's name, but the name alone then says all that matters."""
        file = self._heap.scalar(self._heap.get(module, "__file__"))
        return name in code.variables or (isinstance(file, str) and python_frame("", file).origin != "stdlib")

    def _add_attributes(self, attributes: dict[str, int]) -> None:
        self._known_names.update(attributes)
        super()._add_attributes(attributes)
        special = (value for name, value in attributes.items() if name.startswith("__"))
        self._pending += [value for value in special if self._heap.is_a(value, "function")]

    def _visit(self, address: int) -> None:
        heap = self._heap
        kind = heap.type_of(address)
        super()._visit(address)
        if kind.builtin in CONTAINERS:
            self._is_whole &= heap.length(address) <= MAX_ITEMS
            self._pending += [key for key, _ in heap.entries(address, MAX_ITEMS)] if kind.builtin == "dict" else []
        elif kind.builtin == "function":
            self._add_module(heap.scalar(heap.get(address, "__module__")))
            self._pending += heap.items(heap.get(address, "__closure__"))
        elif kind.builtin == "module":
            self._add_module(heap.scalar(heap.get(address, "__name__")))
        elif self._frames.is_generator(address):
            if frame := self._frames.generator_frame(address):
                self._add_frame(frame)
        elif kind.builtin == "type":
            self._add_class(heap.type_at(address))
        elif kind.builtin not in (*SCALARS, "bytes", "bytearray", "code", "method"):
            self._add_instance(address, kind)

    def _add_class(self, kind: Type) -> bool:
        """Whether code that is not searched works on its instances, and so may use any attribute or method."""
        for name in kind.names:
            self._add_module(name if "." in name else "")
        unread = [base for base in kind.mro if base.name != "object" and not self._is_searched(base)]
        if any(base.name not in _PLAIN_BASES for base in unread):
            own = (base for base in kind.mro if base.is_class and base not in unread)
            self._pending += [value for base in own for value in self._heap.class_namespace(base).values()]
        return bool(unread)

    def _is_searched(self, kind: Type) -> bool:
        module = self._interpreter.module(kind.name.rpartition(".")[0]) if kind.is_class else 0
        file = self._heap.scalar(self._heap.get(module, "__file__"))
        is_source = isinstance(file, str) and file.endswith(".py") and python_frame("", file).origin != "stdlib"
        return is_source or kind.name.startswith("__main__.")

    def _add_instance(self, address: int, kind: Type) -> None:
        heap = self._heap
        if not self._add_class(kind):
            return
        # A logger's manager leads to every other logger.
        self._pending += [value for name, value in heap.attributes(address).items() if name != "manager"]
        if "_queue.SimpleQueue" in kind.names and heap.minor >= 13:
            self._is_whole &= not heap.field(address, 5)  # Its items are in a buffer of its own.
        # A native object, such as an iterator or a weak reference, does not list what it refers to.
        for offset in range(heap.head, min(kind.size, _LARGEST_NATIVE_OBJECT) - 7, 8):
            if offset != kind.dict_offset and heap.is_a(word := heap.memory.word(address + offset), "object"):
                self._pending.append(word)

"""What gdb, LLDB and eu-stack sessions share: numbered frames, printed in runs, some of them more than once."""

import re
from dataclasses import dataclass, field

from hangdiag.model import Frame, Syscall
from hangdiag.traces.dumps import Dump, Stack
from hangdiag.traces.formats.reader import Reader, Stream, message

_CRASH = re.compile(r"\b(SIGSEGV|SIGBUS|SIGILL|SIGFPE|EXC_BAD_ACCESS|EXC_BAD_INSTRUCTION)\b")
_MUTEX = re.compile(r"[( ](?:_*mutex|futex(?:_word)?)=(?:\w{1,20}@entry=)?(0x[0-9a-f]{4,16})")


@dataclass
class _Run:
    """Frames printed one after the other: a backtrace, or the one frame shown when a thread is selected."""

    thread: Stack | None
    first: int
    last: int
    frames: Stack = field(default_factory=Stack)

    @property
    def functions(self) -> str:
        return "".join(f"\n{frame.function}" for frame in self.frames.native) + "\n"


class DebuggerReader(Reader):
    tool: str

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self.current: Stack | None = None
        self._threads: dict[str, Stack] = {}
        self._runs: list[_Run] = []
        self._run: _Run | None = None

    @property
    def dump(self) -> Dump:
        return self._dump or self.new_dump(self.tool)

    def attach(self, pid: int | None) -> None:
        """A session begins, or at least says which process it is about."""
        if pid is None or (self._dump and self._dump.pid not in (None, pid)):
            self.finish()
        if pid is not None:
            self.dump.pid = pid

    def select(self, number: str, *, tid: int | None = None, ident: int | None = None) -> Stack:
        self.pause()
        known = self._threads.get(number)
        if known and tid and known.tid not in (None, tid):  # Another process's thread has this number.
            self.finish()
        if number not in self._threads:
            self._threads[number] = self.new_stack(self.dump, Stack(label=number))
        thread = self.current = self._threads[number]
        thread.tid, thread.ident = tid or thread.tid, ident or thread.ident
        return thread

    def note_stop(self, line: str) -> None:
        if crash := _CRASH.search(line):
            self.dump.messages.append(message("crash", line, signal=crash[1]))

    def add_frame(self, number: int, frame: Frame, text: str) -> Stack:
        """Returns the stack that now ends with the frame."""
        run = self._run
        is_py_bt = text.startswith("Frame ")  # Older releases list only the interpreter's frames, with their numbers.
        jumps = run and number > run.last + 1 and len(run.frames.native) == 1 and not is_py_bt
        if run is None or number <= run.last or jumps:
            # A second backtrace with no heading of its own is most often another thread's.
            if run and len(run.frames.native) > 1 and number == 0 and not run.first:
                self.current = None
            run = self._run = _Run(self.current, number, number)
            self._runs.append(run)
            self._dump = self.dump
        run.last = number
        run.frames.add(frame, native=True)
        if "mutex" in frame.function and "lock" in frame.function and len(run.frames.native) <= 6 and not run.first:
            mutex = _MUTEX.search(text)
            run.frames.syscall = run.frames.syscall or (mutex and Syscall(name="futex", address=int(mutex[1], 16)))
        return run.frames

    def pause(self) -> None:
        self._run = None

    def finish(self) -> None:
        self.pause()
        for run in self._runs:
            if run.thread and _is_better(run, run.thread):
                _fill(run.thread, run)
        # Frames printed under no heading are a thread of their own, unless they repeat what is known.
        known = {run.functions for run in self._runs if run.thread}
        for run in sorted((run for run in self._runs if not run.thread), key=lambda run: -len(run.frames.native)):
            functions = run.functions
            if functions not in known and (len(known) > 200 or not any(functions in other for other in known)):
                _fill(self.new_stack(self.dump), run)
            known.add(functions)
        self.current, self._dump, self._threads, self._runs = None, None, {}, []


def _is_better(run: _Run, thread: Stack) -> bool:
    """A later backtrace replaces an earlier one, unless it is only a part of it."""
    if not thread.native:
        return True
    functions = [frame.function for frame in run.frames.native]
    return run.first == 0 and len(functions) > 1 and functions != [f.function for f in thread.native][: len(functions)]


def _fill(thread: Stack, run: _Run) -> None:
    thread.native, thread.syscall = run.frames.native, run.frames.syscall
    thread.python = thread.python or run.frames.python

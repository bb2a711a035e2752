"""Decides which processes get a signal that was meant for the command: the job, and the wrappers in front of it."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import signal
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

import psutil

from hangdiag.capture.workers import proc
from hangdiag.watch.children import children_of, is_unexecuted_fork
from hangdiag.watch.run.signals import CANCELS, signal_sets
from hangdiag.watch.tree import PYTHON_PROGRAM, processes_of, read_or

_HARMLESS = (signal.SIGWINCH, signal.SIGURG, signal.SIGCONT)
_SHELL = re.compile(r"(a|ba|da|k|mk|z|c|tc|fi)?sh\d*|busybox")
_FORWARDERS = ("timeout", "tini", "tini-static", "docker-init", "dumb-init", "catatonit")
# The file that a script reads with `source`, less a folder that a variable or a command gives.
_SOURCED = re.compile(r"""(?m)(?:^|[\s;&])(?:source|\.) +"?(?:\$(?:\(.*\)|\S+?)"?/)?([\w./-]+)""")
_KCMP = {"x86_64": 312, "aarch64": 272}.get(os.uname().machine) if sys.platform == "linux" else None


class Route:
    """A process that catches the signal decides what its children get. One that only waits for them does not."""

    def __init__(self, number: int, roots: Iterable[psutil.Process] = ()) -> None:
        self.number = number
        self.recipients: list[psutil.Process] = []  # Parents first, so that no shell goes on to its next command.
        self.handlers: list[psutil.Process] = []  # They may go on working after the command has died of the signal.
        self.companions: list[psutil.Process] = []  # Not signalled, but may hold the job's last output, as tee does.
        # A wrapper that gets the signal from its parent, if at all. Should it die, the rest of its route is ours.
        self.if_gone: list[tuple[psutil.Process, list[psutil.Process]]] = []
        for root in roots:
            self._visit(_Member(root), may_end=number != signal.SIGUSR1)

    def _visit(self, member: _Member, *, may_end: bool) -> None:
        number, handles = self.number, member.handles(self.number)
        if member.only_forwards:  # It is left out, because timeout and dumb-init would signal the workers too.
            self._visit(member.children[0], may_end=may_end)
            return
        is_ignored = member.ignores(number)
        if is_ignored and not (member.is_shell and number == signal.SIGQUIT):
            return  # It may be shielding its child. But bash always ignores SIGQUIT.
        is_given = may_end or number in _HARMLESS or member.can_bear(number)
        survives = handles or number in _HARMLESS or is_ignored
        if is_given:
            self.recipients.append(member.process)
        if may_end and handles and number not in _HARMLESS:
            self.handlers.append(member.process)
        # What a wrapper would have survived must not end a job that has no handler, unless it is a cancellation.
        may_end = may_end and (number in CANCELS or not survives)
        self._visit_jobs(member, may_end=may_end, forwards=handles and is_given)

    def _visit_jobs(self, member: _Member, *, may_end: bool, forwards: bool) -> None:
        jobs = self._jobs_of(member)
        self.companions += [child.process for child in member.children if child not in jobs]
        # A shell runs its trap only after its foreground command, which therefore has to hear from us.
        ours = [job for job in jobs if not forwards or (member.is_shell and job.is_foreground_of(member))]
        for job in ours:
            self._visit(job, may_end=may_end)
        for job in jobs if may_end and not ours else ():
            self._expect_forwarding(job, member)

    def _jobs_of(self, wrapper: _Member) -> list[_Member]:
        """Not the helpers beside Python, and not those that read the job's output, and end when it does."""
        jobs = [child for child in wrapper.children if child.pythons] or wrapper.children
        pipes = {pipe for each in (wrapper, *jobs) for pipe in map(each.stream, (1, 2)) if pipe.startswith("pipe:")}
        return [job for job in jobs if job.stream(0) not in pipes or any(p.handles(self.number) for p in job.pythons)]

    def _expect_forwarding(self, job: _Member, parent: _Member) -> None:
        rest = Route(self.number, [job.process])
        self.handlers += rest.handlers
        self.companions += [job.process, *rest.companions]
        if job.children and job.group == parent.group:  # A group of its own may be signalled as a whole.
            self.if_gone += [(job.process, [each for each in rest.recipients if each != job.process]), *rest.if_gone]


class _Member:
    """Nothing here reads the memory of a process other than a shell, since that can block."""

    def __init__(self, process: psutil.Process) -> None:
        self.process, self._pid = process, process.pid
        self.signals = signal_sets(process.pid)
        self.group = read_or(0, lambda: os.getpgid(process.pid))
        program = self._program = os.path.basename(read_or("", process.exe)) or read_or("", process.name)
        self.is_shell: bool = bool(_SHELL.fullmatch(program))
        self._is_python = bool(PYTHON_PROGRAM.fullmatch(program))
        # "0" when it is running, or the kernel does not say.
        self._waits_in = read_or("0", lambda: proc.text(process.pid, "wchan"))

    @functools.cached_property
    def children(self) -> list[_Member]:
        """Oldest first. None for Python, whose children are its workers, unless it just waits for one program."""
        if self._is_python and self._waits_in != "do_wait":
            return []
        pids = list(children_of([self._pid]))
        if self._is_python and (len(pids) != 1 or is_unexecuted_fork(pids[0]) or self._catches(signal.SIGTERM)):
            return []
        return [_Member(child) for child in processes_of(pids)]

    @property
    def pythons(self) -> list[_Member]:
        """The last Python process on each branch that starts here."""
        return [each for child in self.children for each in child.pythons] or ([self] if self._is_python else [])

    @property
    def only_forwards(self) -> bool:
        """It has started another program, and waits for signals alone."""
        if self._program not in _FORWARDERS or not ("sigsuspend" in self._waits_in or "sigtimedwait" in self._waits_in):
            return False
        wants_group = "tini" in self._program and "-g" in read_or(list[str](), self.process.cmdline)[:3]
        return bool(self.children) and not (wants_group or is_unexecuted_fork(self.children[0]._pid))

    def _catches(self, number: int) -> bool:
        return number in self.signals.get("SigCgt", ())

    def ignores(self, number: int) -> bool:
        return number in self.signals.get("SigIgn", ())

    def handles(self, number: int) -> bool:
        """True in case of doubt, except for a shell."""
        if self.is_shell:
            return self._catches(number)
        unsure = not self.signals or (self._waits_in == "0" and not self._is_python and bool(self.children))
        unsure |= "sigtimedwait" in self._waits_in  # /proc does not show which signals it waits for.
        return unsure or self._catches(number) or number in self.signals.get("SigBlk", ())

    def can_bear(self, number: int) -> bool:
        """Whether the signal is sure to end neither this process nor a job to which it may be forwarded."""
        if self.is_shell:  # For an EXIT trap bash catches every fatal signal, and then dies of it.
            return self._catches(number) and (not self._catches(signal.SIGVTALRM) or self._sets_trap_for(number))
        if number in self.signals.get("SigBlk", ()):  # For sigwait or signalfd.
            return True
        means_it = self._is_python or not self._catches(signal.SIGUSR2)  # One that forwards blindly catches both.
        return self._catches(number) and (means_it or all(each._catches(number) for each in self.pythons))

    def _sets_trap_for(self, number: int) -> bool:
        script = Path(f"/proc/{self._pid}/fd/255")  # Where bash keeps it.
        text = _text_of(script) or " ".join(read_or([], self.process.cmdline))
        folders = (Path(f"/proc/{self._pid}/cwd"), read_or(script, script.resolve).parent)
        text = "\n".join([text, *(_text_of(folder / name) for name in _SOURCED.findall(text) for folder in folders)])
        name = next((each.name[3:] for each in signal.Signals if each == number), number)
        return bool(re.search(rf"(?im)^[^#\n]*\b(?:trap|for \w+ in)\b.*\s(?:(?:SIG)?{name}|{number})\b", text))

    def is_foreground_of(self, shell: _Member) -> bool:
        """`&` makes a command ignore SIGINT and SIGQUIT and read /dev/null or, under `set -m`, lead a group."""
        leads_group = self.group == self._pid != read_or(0, lambda: os.getsid(self._pid))
        if (leads_group and not self.only_forwards) or "sigsuspend" in shell._waits_in:  # That is dash's `wait`.
            return False
        mark = signal.SIGINT if self.is_shell else signal.SIGQUIT  # bash always ignores SIGQUIT.
        if self.ignores(mark) and not shell.ignores(signal.SIGINT):
            return False
        if not self.ignores(mark) and (self.is_shell or not self._catches(mark)):
            return True
        # It has a handler for SIGQUIT, or inherited the mark. So: does it have the very stdin that the shell has?
        order = ctypes.CDLL(None).syscall(*map(ctypes.c_long, (_KCMP, self._pid, shell._pid, 0, 0, 0))) if _KCMP else -1
        if order >= 0:  # Containers refuse the call.
            return not order
        is_writable = read_or(0, lambda: os.lstat(f"/proc/{self._pid}/fd/0").st_mode & stat.S_IWUSR)
        return self.stream(0) == shell.stream(0) and (self.stream(0) != os.devnull or bool(is_writable))

    def stream(self, descriptor: int) -> str:
        return read_or("", lambda: os.readlink(f"/proc/{self._pid}/fd/{descriptor}"))


def _text_of(script: Path) -> str:
    return read_or("", lambda: script.read_text(errors="replace") if script.is_file() else "")

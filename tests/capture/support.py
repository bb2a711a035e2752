"""Real processes to capture from."""

import contextlib
import subprocess
import sys
import textwrap
import time

import psutil

from hangdiag.capture.native import collect
from hangdiag.capture.native.collector import Terms
from hangdiag.capture.system.procfs.system import ProcfsSystem
from hangdiag.capture.workers import hazards, proc
from hangdiag.model import Snapshot
from tests.support import DEADLINE_S, need_program, started, wait_until, write_program


@contextlib.contextmanager
def blocked(folder, source, *, python=sys.executable, threads=1, **options):
    """A program that has printed one line, and whose threads have then all gone to sleep."""
    command = [python, "-u", write_program(folder, source)]
    with started(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as process:
        assert process.stdout.readline()
        wait_until_asleep(process.pid, threads)
        yield process


def wait_until_asleep(pid, threads=1):
    def is_asleep():
        before = wakeups(pid)
        time.sleep(0.03)  # Longer than a thread waits for the GIL.
        return len(before) >= threads and all(hazards.blocked_call(pid, t) for t in before) and wakeups(pid) == before

    wait_until(is_asleep, "every thread to block")


def wakeups(pid):
    return {tid: proc.status(pid, tid)["voluntary_ctxt_switches"] for tid in proc.tids(pid)}


def snapshot_of(*pids):
    processes, _ = ProcfsSystem().read_processes(pids)
    return Snapshot(trigger="attach", processes=tuple(processes))


def outcome_of(collector, pid, *, ending=False, seconds=DEADLINE_S):
    """One collector's stacks by tid, or its Gap."""
    return collect(collector, [pid], Terms(ending, sudo=False), time.monotonic() + seconds)[pid]


def functions(frames):
    return [frame.function for frame in frames]


def c_library(folder, source, *flags, name="libsample.so"):
    command = [need_program("gcc"), "-shared", "-fPIC", "-pthread", *flags, "-x", "c", "-", "-o", folder / name]
    subprocess.run(command, input=textwrap.dedent(source).encode(), check=True)
    return folder / name


def collectors_running():
    return [child for child in psutil.Process().children(recursive=True) if is_collector(child)]


def is_collector(process):
    with contextlib.suppress(psutil.Error):
        return any("capture/workers" in word or "lldb-server" in word for word in process.cmdline())
    return False

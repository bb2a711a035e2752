"""Programs and helpers that the command-line tests share."""

import contextlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support import DEADLINE_S, HANGDIAG, started, wait_until, write_program

DEADLOCK = """
import threading

first, second, both_held = threading.Lock(), threading.Lock(), threading.Barrier(2)

def forwards():
    with first:
        both_held.wait()
        with second:
            pass

def backwards():
    with second:
        both_held.wait()
        open("ready", "w").close()
        with first:
            pass

def deadlock():
    threading.Thread(target=forwards, daemon=True).start()
    backwards()
"""

# It waits for something outside, so it stalls without being certainly stuck. `release` lets it finish.
WAITS_FOR_RELEASE = """
import os, socket

with socket.socket(socket.AF_UNIX) as server:
    server.bind("door")
    server.listen()
    open("ready", "w").close()
    visitor, _ = server.accept()
print("released")
"""


def hangdiag(*arguments, folder=None, env=None, **options):
    line = [*HANGDIAG, *map(str, arguments)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    with started(line, cwd=folder, env=os.environ | (env or {}), text=True, **streams) as process:
        stdout, stderr = process.communicate(timeout=DEADLINE_S)
    return subprocess.CompletedProcess(line, process.returncode, stdout, stderr)


def assert_refused(result, status, *words):
    assert result.returncode == status, result.stderr
    assert not result.stdout
    (line,) = result.stderr.splitlines()
    assert line.startswith("hangdiag: ")
    for word in words:
        assert word in line


def release(folder):
    connect = "import socket; socket.socket(socket.AF_UNIX).connect('door')"
    subprocess.run([sys.executable, "-c", connect], cwd=folder, check=True)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def read_report(folder, name="report.json"):
    path = Path(folder, "hangdiag-report", name)
    return json.loads(path.read_text()) if path.exists() else None


@contextlib.contextmanager
def ending(processes):
    try:
        yield processes
    finally:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()


@dataclass
class Job:
    supervisor: subprocess.Popen
    folder: Path
    members: list  # hangdiag's descendants when the program said that it was ready.

    @property
    def stdout(self):
        return (self.folder / "stdout.txt").read_text()

    @property
    def stderr(self):
        return (self.folder / "stderr.txt").read_text()

    @property
    def report(self):
        return read_report(self.folder)

    @property
    def survivors(self):
        return [process for process in self.members if is_alive(process)]

    def wait(self):
        return self.supervisor.wait(DEADLINE_S)


@contextlib.contextmanager
def supervised(folder, source, *options, front=HANGDIAG, wrapper=(), **popen):
    """`hangdiag run` on a program, once that has made the file "ready"."""
    line = [*front, "run", *options, "--", *wrapper, sys.executable, write_program(folder, source)]
    with (
        (folder / "stdout.txt").open("w") as stdout,
        (folder / "stderr.txt").open("w") as stderr,
        started(line, cwd=folder, **{"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr} | popen) as top,
    ):
        wait_until(lambda: (folder / "ready").exists() or top.poll() is not None, "the program to start")
        members = psutil.Process(top.pid).children(recursive=True) if top.returncode is None else []
        members = [each for each in members if not _is_listener(each)]
        with ending(members):
            yield Job(top, folder, members)


def _is_listener(process):
    """hangdiag's own `cat`, which has no environment."""
    with contextlib.suppress(psutil.Error):
        return process.name() == "cat" and not process.environ()
    return False


def patched(source):
    """A hangdiag command line with a fault put into it."""
    return [sys.executable, "-c", f"{source}\nfrom hangdiag.cli import main; main()"]


# A deeper source that leaves a gap on each machine where it runs, with the pid that ran it.
EXTRA_SOURCE = """
import os, msgspec
from hangdiag.model import Gap
from hangdiag.watch import sources
def wanted(diagnosis, settings, step):
    return tuple(process.id for process in diagnosis.snapshot.processes)
def add(seen, query, settings):
    gap = Gap(source="extra", reason="missing", detail=str(os.getpid()))
    return msgspec.structs.replace(seen, gaps=(*seen.gaps, gap))
sources.SOURCES.append(sources.Source("extra", "none", 5.0, wanted, add))
"""


def gaps_from(source, report):
    return {gap["detail"] for gap in report["snapshot"]["gaps"] if gap["source"] == source}


# Makes the file "looked" once hangdiag has seen the program ready. From then on, `{then}` runs before each look.
AFTER_A_LOOK = """
import os, time
from hangdiag.watch.stall_detector import StallDetector
look = StallDetector._look
def watched_look(*arguments, **options):
    if os.path.exists("looked"):
        {then}
    was_ready = os.path.exists("ready") and time.time() - os.path.getmtime("ready") > 0.2
    seen = look(*arguments, **options)
    if was_ready:
        open("looked", "w").close()
    return seen
StallDetector._look = watched_look
"""


def after_a_look(then="pass", more=""):
    return patched(AFTER_A_LOOK.format(then=then) + more)

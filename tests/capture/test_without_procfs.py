"""The path that macOS takes, run on Linux: psutil, lsof, py-spy and LLDB."""

import os
import sys
import time

import pytest

from hangdiag.capture.native import add_native_stacks, collect
from hangdiag.capture.native.collector import Terms
from hangdiag.capture.native.elfutils import Elfutils
from hangdiag.capture.native.sample import Sample
from hangdiag.capture.system.portable import PortableSystem
from hangdiag.diagnose import diagnose, native_wanted
from hangdiag.model import Snapshot
from tests.capture.support import functions, outcome_of, wait_until_asleep
from tests.support import DEADLINE_S, PROGRAMS, need_program, need_python, started, wait_until

# A stand-in for macOS's `sample`, which writes a call tree in its format.
SAMPLE = """#!/bin/sh
for last; do :; done
cat >"$last" <<END
Analysis of sampling Python (pid $1) every 100 milliseconds
Call graph:
    10 Thread_902
    + 10 thread_start  (in libsystem_pthread.dylib) + 8  [0x1000]
    10 Thread_901   DispatchQueue_1: com.apple.main-thread  (serial)
      10 Py_FinalizeEx  (in Python) + 20  [0x2000]
        10 __wait4  (in libsystem_kernel.dylib) + 8  [0x3000]
END
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "version", "cause"),
    [
        ("lock_order_attributes.py", None, "lock-deadlock"),
        ("metal_wait_standin.py", None, "metal-wait-until-completed"),
        ("resource_tracker_exit.py", "3.12.10", "resource-tracker-join"),
    ],
)
def test_diagnoses(diagnose_live, lldb_installed, program, version, cause):
    need_program("lsof")
    need_program("gcc")
    python = need_python(version) if version else sys.executable

    outcome = diagnose_live(PROGRAMS / program, python=python, env={"HANGDIAG_NO_PROCFS": "1"})

    assert outcome.cause["id"] == cause
    assert not any("syscall" in t for p in outcome.report["snapshot"]["processes"] for t in p.get("threads", ()))


def test_sample_is_read_with_the_main_thread_first(tmp_path, monkeypatch):
    (tmp_path / "sample").write_text(SAMPLE)
    (tmp_path / "sample").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    (stacks,) = collect(Sample, [os.getpid()], Terms(False, False), time.monotonic() + 60).values()

    assert list(stacks) == [901, 902]
    assert functions(stacks[901])[1:] == ["Py_FinalizeEx"]


@pytest.mark.parametrize(
    ("program", "version", "waits_in", "cause"),
    [
        ("metal_wait_standin.py", None, "waitUntilCompleted", "metal-wait-until-completed"),
        ("resource_tracker_exit.py", "3.12.10", "Py_FinalizeEx", "resource-tracker-join"),
    ],
)
def test_native_frames_alone_are_enough(tmp_path, monkeypatch, lldb_installed, program, version, waits_in, cause):
    """What an ordinary user has on macOS, where py-spy needs root."""
    need_program("lsof")
    need_program("gcc")
    monkeypatch.setenv("HANGDIAG_NO_PROCFS", "1")
    system = PortableSystem()
    command = [need_python(version) if version else sys.executable, PROGRAMS / program]
    with started(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as job:

        def has_hung():
            stacks = outcome_of(Elfutils, job.pid)
            return isinstance(stacks, dict) and any(waits_in in name for name in functions(stacks.get(job.pid, ())))

        wait_until(has_hung)
        wait_until_asleep(job.pid)
        processes, _ = system.read_processes([job.pid, *system.descendants(job.pid)])
        snapshot = Snapshot(trigger="attach", processes=tuple(processes), goals=(processes[0].threads[0].id,))
        wanted = native_wanted(diagnose(snapshot))
        snapshot = add_native_stacks(snapshot, wanted, collector="auto", budget_s=DEADLINE_S, ending=True)

    assert [finding.id for finding in diagnose(snapshot).findings][:1] == [cause]

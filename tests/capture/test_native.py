import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from hangdiag.capture.native import add_native_stacks
from hangdiag.capture.native.elfutils import Elfutils
from hangdiag.capture.native.lldb import Lldb, _programs
from hangdiag.capture.workers import proc
from tests.capture.support import (
    blocked,
    c_library,
    collectors_running,
    functions,
    outcome_of,
    snapshot_of,
    wait_until_asleep,
)
from tests.support import DEADLINE_S, ROOT, need_program, need_python, started, wait_until

WAITERS = """
    #include <pthread.h>
    #include <stdlib.h>
    #include <unistd.h>
    __attribute__((noinline)) void inner(void) { for (;;) pause(); }
    __attribute__((noinline)) void outer(void) { inner(); __asm__(""); }
    void scoped(void) __asm__("_ZN4demo6Worker4waitEv");
    void scoped(void) { outer(); __asm__(""); }
    static void *nameless(void *unused) { pause(); return 0; }
    void start_thread_of_its_own(void) { pthread_t thread; pthread_create(&thread, 0, nameless, 0); }
    static void leave(void) { write(1, "ready\\n", 6); outer(); }
    void wait_at_exit(void) { atexit(leave); }
    void spin(void) { for (;;) __asm__(""); }
"""
CALL = """
    import ctypes
    library = ctypes.CDLL("./libsample.so")
    print("ready")
    library["{}"]()
"""
SLEEP = "import time; print('ready'); time.sleep(1000)"


def with_stacks(*pids, collector="auto", budget_s=DEADLINE_S):
    snapshot = snapshot_of(*pids)
    ids = [process.id for process in snapshot.processes]
    return add_native_stacks(snapshot, ids, collector=collector, budget_s=budget_s, ending=False)


def test_every_thread_innermost_first_with_libraries(tmp_path, collector):
    c_library(tmp_path, WAITERS, "-O1", "-s")
    source = CALL.format("_ZN4demo6Worker4waitEv").replace("print(", "library.start_thread_of_its_own(); print(")
    with blocked(tmp_path, source, threads=2) as target:
        stacks = outcome_of(collector, target.pid)

    main = stacks.pop(target.pid)
    assert [f.function for f in main if f.module == "libsample"] == ["inner", "outer", "demo::Worker::wait"]
    assert "_PyEval_EvalFrameDefault" in functions(main)
    (other,) = stacks.values()
    assert [f.function for f in other if f.module == "libsample"] == ["??"]
    assert not collectors_running()


@pytest.mark.slow
def test_the_interpreter_may_be_gone(tmp_path, collector):
    c_library(tmp_path, WAITERS)
    with blocked(tmp_path, "import ctypes; ctypes.CDLL('./libsample.so').wait_at_exit()") as target:
        names = functions(outcome_of(collector, target.pid)[target.pid])

    assert names[1:4] == ["inner", "outer", "leave"]
    assert "Py_BytesMain" not in names


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lldb-14", "lldb-21"])
def test_each_lldb_under_its_versioned_name(tmp_path, monkeypatch, siblings_may_trace, name):
    (tmp_path / name).symlink_to(need_program(name))
    with blocked(tmp_path, SLEEP) as target:
        monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{tmp_path}")
        assert "Py_BytesMain" in functions(outcome_of(Lldb, target.pid)[target.pid])


def test_the_newest_versioned_lldb_is_preferred(tmp_path):
    for name in ("lldb-9", "lldb-18", "lldb-16", "lldb-server-18"):
        (tmp_path / name).touch(0o755)

    assert [Path(path).name for path in _programs(str(tmp_path))] == ["lldb-18", "lldb-16", "lldb-9"]


def test_a_missing_lldb_is_a_gap_and_the_stacks_come_anyway(tmp_path, monkeypatch):
    with blocked(tmp_path, SLEEP) as target:
        monkeypatch.setenv("PATH", str(tmp_path))
        snapshot = with_stacks(target.pid, collector="lldb")

    (gap,) = snapshot.gaps
    assert (gap.source, gap.reason) == ("lldb", "missing")
    assert "apt install lldb" in gap.remedy
    assert snapshot.processes[0].threads[0].native


@pytest.mark.slow
def test_a_collector_that_hangs_is_ended_at_its_deadline(tmp_path, monkeypatch):
    python = tmp_path / "python"
    python.write_text(f"#!{sys.executable}\nimport time; time.sleep(1000)  # A stand-in for a wedged interpreter.")
    lldb = tmp_path / "lldb"
    lldb.write_text(f"""#!/bin/sh\necho '{{"executable": "{python}", "lldb-pythonpath": ""}}'""")
    python.chmod(0o755)
    lldb.chmod(0o755)
    with blocked(tmp_path, SLEEP) as target:
        monkeypatch.setenv("PATH", str(tmp_path))
        gap = outcome_of(Lldb, target.pid, seconds=0.5)

    assert gap.reason == "timed-out"
    assert not collectors_running()


def test_frames_that_need_the_frame_pointer(tmp_path):
    c_library(tmp_path, WAITERS, "-O0", "-fno-omit-frame-pointer")
    with blocked(tmp_path, CALL.format("outer")) as target:
        names = functions(outcome_of(Elfutils, target.pid)[target.pid])

    assert names.index("inner") < names.index("outer") < names.index("Py_BytesMain")


def test_a_spinning_thread(tmp_path):
    c_library(tmp_path, WAITERS)
    with started([sys.executable, "-c", "import ctypes; ctypes.CDLL('./libsample.so').spin()"], cwd=tmp_path) as target:

        def innermost():
            stacks = outcome_of(Elfutils, target.pid)
            return isinstance(stacks, dict) and stacks[target.pid][0].function

        wait_until(lambda: innermost() == "spin")


def test_a_deleted_program_and_library(tmp_path):
    library = c_library(tmp_path, WAITERS + "int main(void) { outer(); }", "-O1")
    program = tmp_path / "program"
    subprocess.run([need_program("gcc"), "-x", "c", "-", "-x", "none", library, "-o", program], input=b"", check=True)
    with started([program]) as target:
        wait_until_asleep(target.pid)
        program.unlink()
        library.unlink()
        frames = with_stacks(target.pid).processes[0].threads[0].native

    assert [f.function for f in frames if f.module == "libsample"] == ["inner", "outer", "main"]
    assert (frames[-1].module, frames[-1].function) == ("program", "_start")


@pytest.mark.parametrize("choice", ["auto", "pystack", "lldb"])
def test_a_deleted_interpreter(tmp_path, choice):
    python = shutil.copy(os.path.realpath(sys.executable), tmp_path / "python3")
    environment = os.environ | {"PYTHONHOME": sys.base_prefix, "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib"}
    with blocked(tmp_path, SLEEP, python=python, env=environment) as target:
        python.unlink()
        frames = with_stacks(target.pid, collector=choice).processes[0].threads[0].native

    assert "_PyEval_EvalFrameDefault" in functions(frames)


@pytest.mark.slow
@pytest.mark.parametrize("choice", ["auto", "pystack", "lldb"])
def test_shells_zombies_stopped_and_uninterruptible_processes(tmp_path, choice):
    source = """
        import os, subprocess, time
        shell = subprocess.Popen(["sh", "-c", "read line"])
        zombie = subprocess.Popen(["true"])
        stopped = subprocess.Popen(["sh", "-c", "kill -STOP $$"])
        os.waitid(os.P_PID, zombie.pid, os.WEXITED | os.WNOWAIT)
        os.waitid(os.P_PID, stopped.pid, os.WSTOPPED | os.WNOWAIT)
        os.mkfifo("fifo")
        print("ready")
        # The parent of a vfork cannot be interrupted until the child execs.
        os.posix_spawn("/bin/true", ["true"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, "fifo", os.O_RDONLY, 0)])
    """
    with blocked(tmp_path, source) as target:
        shell, zombie, stopped, _ = sorted(psutil.Process(target.pid).children(), key=lambda child: child.pid)
        wait_until_asleep(shell.pid)
        assert proc.status(target.pid)["State"].startswith("D")
        snapshot = with_stacks(target.pid, shell.pid, zombie.pid, stopped.pid, collector=choice)

        assert stopped.status() == psutil.STATUS_STOPPED
    assert [bool(p.threads and p.threads[0].native) for p in snapshot.processes] == [True, True, False, True]
    assert choice != "auto" or {gap.process for gap in snapshot.gaps} <= {snapshot.processes[0].id}


def test_a_process_that_is_already_traced(tmp_path, siblings_may_trace):
    with (
        blocked(tmp_path, SLEEP) as target,
        started([need_program("strace"), "-o/dev/null", "-p", target.pid]) as strace,
    ):
        wait_until(lambda: proc.status(target.pid)["TracerPid"] != "0" and proc.status(target.pid)["State"][0] == "S")
        snapshot = with_stacks(target.pid, collector="pystack")

    (gap,) = snapshot.gaps
    assert f"already traced by pid {strace.pid} (strace)" in gap.detail
    assert snapshot.processes[0].threads[0].native


def test_a_process_that_has_exited_since_the_snapshot(tmp_path):
    with blocked(tmp_path, SLEEP) as target:
        snapshot = snapshot_of(target.pid)
        target.send_signal(signal.SIGKILL)
        target.wait()
        after = add_native_stacks(snapshot, [snapshot.processes[0].id], collector="auto", budget_s=60, ending=False)

    assert [gap.reason for gap in after.gaps] == ["exited"]


def test_a_reused_pid_is_left_alone(tmp_path):
    with blocked(tmp_path, SLEEP) as target:
        (now,) = snapshot_of(target.pid).processes
        earlier = replace(snapshot_of(), processes=(replace(now, started=now.started - 5),))
        after = add_native_stacks(earlier, [now.id], collector="auto", budget_s=60, ending=True)

    assert [gap.reason for gap in after.gaps] == ["exited"]
    assert after.processes[0].threads[0].native is None


def test_no_time_left(tmp_path):
    with blocked(tmp_path, SLEEP) as target:
        assert [gap.reason for gap in with_stacks(target.pid, budget_s=0).gaps] == ["timed-out"]


def test_many_processes_at_once(tmp_path):
    source = """
        import os, time
        for _ in range(20):
            if not os.fork():
                time.sleep(1000)
        print("ready")
        os.wait()
    """
    with blocked(tmp_path, source) as target:
        children = [child.pid for child in psutil.Process(target.pid).children()]
        wait_until(lambda: all(proc.status(pid)["State"][0] == "S" for pid in children))
        snapshot = with_stacks(target.pid, *children)

    sleeps = [
        any("sleep" in name or "select" in name for name in functions(p.threads[0].native)) for p in snapshot.processes
    ]
    assert sleeps == [False] + [True] * 20


def test_the_lldb_workers_load_on_apples_python():
    modules = ", ".join(f"hangdiag.capture.workers.{name}" for name in ("server", "lldb_stacks", "lldb_probe"))

    subprocess.run([need_python("3.9"), "-SBc", f"import {modules}"], cwd=ROOT, check=True)

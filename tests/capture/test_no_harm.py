"""A job that goes on after a capture is as it would have been."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from hangdiag.capture.native import add_native_stacks
from hangdiag.capture.native.elfutils import Elfutils
from hangdiag.capture.native.lldb import Lldb
from hangdiag.capture.native.pystack import Pystack
from hangdiag.capture.system.procfs.memory import LiveMemory
from hangdiag.capture.workers import hazards, proc, sampling
from hangdiag.capture.workers.guard import Visit
from hangdiag.capture.workers.stack_copies import copy_paused, copy_sampled
from hangdiag.model import Gap
from tests.capture.support import blocked, c_library, collectors_running, outcome_of, snapshot_of, wakeups
from tests.support import DEADLINE_S, ROOT, started, wait_until, write_program

MIB = 1 << 20
CHOICES = ["auto", "pystack", "lldb"]
FRAGILE = """
    #include <signal.h>
    #include <sys/epoll.h>
    #include <sys/socket.h>
    #include <sys/time.h>
    int in_epoll(void) {
        struct epoll_event event = {EPOLLIN};
        int set = epoll_create1(0);
        epoll_ctl(set, EPOLL_CTL_ADD, 0, &event);
        return epoll_wait(set, &event, 1, -1);
    }
    int in_recv(int fd) {
        struct timeval limit = {1000};
        char byte;
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
        return recv(fd, &byte, 1, 0);
    }
"""
LOADS_A_LIBRARY = """
    import sys, threading
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    print("ready")
    sys.stdin.readline()
    import _ctypes, _decimal, _ssl
    print("alive")
"""


def capture(pid, choice):
    snapshot = snapshot_of(pid)
    ids = [process.id for process in snapshot.processes]
    return add_native_stacks(snapshot, ids, collector=choice, budget_s=DEADLINE_S, ending=False)


@pytest.mark.parametrize("choice", CHOICES)
def test_a_blocked_write_arrives_whole(tmp_path, choice):
    with blocked(tmp_path, f"import os; print('ready'); os.read(0, 1); os.write(1, bytes({MIB}))") as target:
        os.write(target.stdin.fileno(), b"x")
        wait_until(lambda: getattr(hazards.blocked_call(target.pid, target.pid), "name", None) == "write")
        before = wakeups(target.pid)
        snapshot = capture(target.pid, choice)

        assert wakeups(target.pid) == before
        assert len(target.stdout.read()) == MIB
    assert "write" in snapshot.processes[0].threads[0].native[0].function
    assert choice == "auto" or snapshot.gaps


def test_a_write_that_is_being_drained_arrives_whole(tmp_path):
    with started(
        [sys.executable, "-c", f"import os; os.write(1, bytes({400 * MIB}))"], stdout=subprocess.PIPE
    ) as target:
        received = len(os.read(target.stdout.fileno(), 1))
        with ThreadPoolExecutor() as pool:
            rest = pool.submit(lambda: sum(map(len, iter(lambda: os.read(target.stdout.fileno(), 4096), b""))))
            while not rest.done():
                outcome_of(Elfutils, target.pid)
                outcome_of(Pystack, target.pid)

    assert received + rest.result() == 400 * MIB


def test_a_thread_that_runs_inside_one_long_call_is_not_paused(tmp_path):
    # Like a write to a fast reader, but this call never sleeps, however busy the machine is.
    source = f"""
        import mmap, os, select
        block, device = mmap.mmap(-1, {MIB}), os.open("/dev/urandom", os.O_RDONLY)
        print("ready", flush=True)
        while not select.select([0], [], [], 0)[0]:
            assert os.readv(device, [block] * 100) == {100 * MIB}
    """
    command = [sys.executable, write_program(tmp_path, source)]
    with started(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
        target.stdout.readline()
        for _ in range(3):
            assert not copy_paused(target.pid, [target.pid], ending=False, seconds=DEADLINE_S)
        snapshot = capture(target.pid, "auto")
        target.communicate(b"x", timeout=DEADLINE_S)

    assert target.returncode == 0
    assert snapshot.processes[0].threads[0].native or snapshot.gaps[0].reason == "skipped"


@pytest.fixture
def race_is_lost(monkeypatch):
    """As if each thread entered its call just after the last look at it."""
    if os.uname().machine != "x86_64":
        pytest.skip("calls are mended only on x86-64")
    monkeypatch.setattr(hazards.Watch, "hazard", lambda *_: None)


@pytest.mark.parametrize(
    "call",
    ["os.write(near.fileno(), data)", "os.writev(near.fileno(), parts)", "near.send(data)", "near.sendmsg(parts)"],
)
def test_a_write_that_a_pause_meets_is_completed(tmp_path, race_is_lost, call):
    near, far = socket.socketpair()
    source = f"""
        import os, random, socket
        near, data = socket.socket(fileno={near.fileno()}), random.Random(0).randbytes({4 * MIB})
        parts = [data[:10], data[10:{MIB}], b"", data[{MIB}:]]
        print("ready")
        print({call})
    """
    with far, blocked(tmp_path, source, pass_fds=[near.fileno()]) as target, ThreadPoolExecutor() as pool:
        near.close()
        before = wakeups(target.pid)
        copies = pool.submit(copy_paused, target.pid, [target.pid], False, DEADLINE_S)
        wait_until(lambda: wakeups(target.pid) != before, "the pause")
        target.send_signal(signal.SIGWINCH)  # Ignored, but it wakes a thread that is being traced.

        assert far.recv(4 * MIB, socket.MSG_WAITALL) == random.Random(0).randbytes(4 * MIB)
        assert copies.result()
        assert int(target.stdout.read()) == 4 * MIB


def test_a_write_that_cannot_be_completed_in_time_gives_its_true_count(tmp_path, race_is_lost):
    source = f"import os; print('ready'); print(os.write(2, bytes({MIB})))"
    with blocked(tmp_path, source, stderr=subprocess.PIPE) as target:
        wait_until(lambda: copy_paused(target.pid, [target.pid], ending=False, seconds=0.2))
        count, data = target.communicate(timeout=DEADLINE_S)

    assert int(count) == len(data)


def test_waits_that_a_pause_meets_go_on(tmp_path, race_is_lost):
    c_library(tmp_path, FRAGILE)
    near, far = socket.socketpair()
    source = f"""
        import ctypes, socket
        from concurrent.futures import ThreadPoolExecutor
        received = ThreadPoolExecutor().submit(socket.socket(fileno={near.fileno()}).recv, 4, socket.MSG_WAITALL)
        print("ready")
        print(ctypes.CDLL("./libsample.so").in_epoll(), received.result())
    """
    far.send(b"ab")
    with near, far, blocked(tmp_path, source, threads=2, pass_fds=[near.fileno()]) as target:
        before = wakeups(target.pid)
        with ThreadPoolExecutor() as pool:
            pool.submit(copy_paused, target.pid, list(before), False, DEADLINE_S)
            wait_until(lambda: not wakeups(target.pid).items() & before.items(), "both pauses")
            far.send(b"cd")

        assert target.communicate(b"x", timeout=DEADLINE_S)[0] == b"1 b'abcd'\n"


@pytest.mark.parametrize("step", ["", "sched_yield()"])
@pytest.mark.parametrize("way", ["sampled", "paused"])
def test_a_spinning_thread_gives_its_stack(tmp_path, way, step):
    spin = f'#include <sched.h>\n#include <unistd.h>\nvoid spin(void) {{ write(1, "\\n", 1); for (;;) {step}; }}'
    source = f"import ctypes; ctypes.CDLL({str(c_library(tmp_path, spin))!r}).spin()"
    with started([sys.executable, "-c", source], stdout=subprocess.PIPE) as target:
        target.stdout.readline()
        if way == "paused":
            wait_until(lambda: copy_paused(target.pid, [target.pid], ending=False, seconds=DEADLINE_S))
            return
        try:
            sampling.sample(target.pid, 0)
        except OSError:
            pytest.skip("needs perf_event_open")
        before = wakeups(target.pid)
        wait_until(lambda: copy_sampled(target.pid, [target.pid], DEADLINE_S))

        assert wakeups(target.pid) == before


def test_a_thread_that_yields_a_busy_core_gives_its_stack():
    source = "import os; print(flush=True)\nwhile True: {}"
    with (
        started([sys.executable, "-c", source.format("os.sched_yield()")], stdout=subprocess.PIPE) as target,
        started([sys.executable, "-c", source.format("pass")], stdout=subprocess.PIPE) as rival,
    ):
        for each in (target, rival):
            each.stdout.readline()
            os.sched_setaffinity(each.pid, {min(os.sched_getaffinity(0))})

        wait_until(lambda: copy_paused(target.pid, [target.pid], ending=False, seconds=DEADLINE_S))


def test_a_stack_that_cannot_be_had_safely_leaves_a_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(Elfutils, "_sampled", lambda *_: [])  # As where perf_event_open is refused.
    source = "import os; print(flush=True)\nwhile True: os.write(2, b'x')"
    with started([sys.executable, "-c", source], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as target:
        target.stdout.readline()
        (gap,) = capture(target.pid, "auto").gaps

    assert gap.reason == "skipped"


@pytest.mark.parametrize("choice", CHOICES)
def test_c_code_sees_no_eintr(tmp_path, choice):
    # With frame pointers, the stacks are worth a pause.
    c_library(tmp_path, FRAGILE, "-O0")
    source = """
        import ctypes, socket
        from concurrent.futures import ThreadPoolExecutor
        library, (near, far) = ctypes.CDLL("./libsample.so"), socket.socketpair()
        received = ThreadPoolExecutor().submit(library.in_recv, near.fileno())
        print("ready")
        events = library.in_epoll()
        far.send(b"x")
        print(events, received.result())
    """
    with blocked(tmp_path, source, threads=2) as target:
        snapshot = capture(target.pid, choice)

        assert target.communicate(b"x")[0] == b"1 1\n"
    assert all(thread.native for thread in snapshot.processes[0].threads)
    assert "is missing or cut off" in snapshot.gaps[-1].detail


def test_a_writer_is_paused_when_the_tree_is_about_to_end(tmp_path, siblings_may_trace):
    with blocked(tmp_path, f"import os; print('ready'); os.write(os.pipe()[1], bytes({MIB})); input()") as target:
        assert outcome_of(Pystack, target.pid).reason == "skipped"
        assert outcome_of(Pystack, target.pid, ending=True)[target.pid]


@pytest.mark.parametrize("choice", CHOICES)
def test_a_stopped_process_stays_stopped(tmp_path, choice):
    c_library(tmp_path, FRAGILE, "-O0")
    with blocked(tmp_path, "import ctypes; print('ready'); ctypes.CDLL('./libsample.so').in_epoll()") as target:
        target.send_signal(signal.SIGSTOP)
        os.waitpid(target.pid, os.WUNTRACED)
        snapshot = capture(target.pid, choice)

        wait_until(lambda: psutil.Process(target.pid).status() != psutil.STATUS_RUNNING)
        assert psutil.Process(target.pid).status() == psutil.STATUS_STOPPED
    assert snapshot.processes[0].threads[0].native


def test_signals_that_arrive_during_a_pause_are_delivered(tmp_path):
    library = c_library(
        tmp_path,
        """
        #include <signal.h>
        #include <unistd.h>
        static volatile int count;
        static void handle(int number) { count++; }
        int count_until(int total) {
            signal(SIGRTMIN, handle);
            write(1, "ready\\n", 6);
            while (count < total) {}
            return count;
        }
        """,
    )
    source = f"import ctypes; print(ctypes.CDLL({str(library)!r}).count_until(500))"
    with started([sys.executable, "-c", source], stdout=subprocess.PIPE) as target:
        target.stdout.readline()
        pauses = 0
        for _ in range(499):
            target.send_signal(signal.SIGRTMIN)
            pauses += len(copy_paused(target.pid, [target.pid], ending=True, seconds=5))
        target.send_signal(signal.SIGRTMIN)

        assert target.communicate(timeout=DEADLINE_S)[0] == b"500\n"
        assert pauses > 400


@pytest.mark.slow
@pytest.mark.parametrize("step", ["os.fork() or os._exit(0); os.wait()", "again()", "threading.Thread().start()"])
def test_a_process_that_forks_execs_or_starts_threads_all_the_time(tmp_path, collector, step):
    source = f"""
        import os, select, sys, threading
        def again():
            os.execv(sys.executable, [sys.executable, "-S", __file__])
        while not select.select([0], [], [], 0.03)[0]:
            {step}
        import _decimal
        print("alive")
    """
    command = [sys.executable, write_program(tmp_path, source)]
    with started(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
        for _ in range(1 if collector is Lldb else 5):
            outcome_of(collector, target.pid, seconds=10)

        assert target.communicate(b"x", timeout=DEADLINE_S)[0] == b"alive\n"
    assert not collectors_running()


def test_a_target_that_dies_under_the_collector(tmp_path, lldb_installed):
    with blocked(tmp_path, LOADS_A_LIBRARY, threads=2) as target, ThreadPoolExecutor() as pool:
        outcome = pool.submit(outcome_of, Lldb, target.pid)
        while proc.status(target.pid)["TracerPid"] == "0" and not outcome.done():
            pass
        target.kill()

        assert not isinstance(outcome.result(), Gap) or outcome.result().reason == "exited"
        assert target.wait(DEADLINE_S) == -signal.SIGKILL
    assert not collectors_running()


@pytest.mark.parametrize("choice", CHOICES)
def test_two_captures_at_once(tmp_path, choice):
    with blocked(tmp_path, LOADS_A_LIBRARY, threads=2) as target:
        with ThreadPoolExecutor() as pool:
            snapshots = list(pool.map(capture, [target.pid] * 2, [choice] * 2))

        assert target.communicate(b"\n", timeout=DEADLINE_S)[0] == b"alive\n"
    assert all(snapshot.processes[0].threads[0].native for snapshot in snapshots)


@pytest.mark.slow
@pytest.mark.parametrize("victims", [slice(1, 2), slice(2, 3), slice(0, 3)], ids=["worker", "server", "guard-too"])
def test_a_killed_lldbs_breakpoint_is_removed(tmp_path, lldb_installed, victims):
    with blocked(tmp_path, LOADS_A_LIBRARY, threads=2) as target, ThreadPoolExecutor() as pool:
        ((loader, original),) = Visit(target.pid).loader.items()

        def kill_while_it_is_set():
            outcome, was_set = pool.submit(outcome_of, Lldb, target.pid), False
            wait_until(lambda: len(collectors_running()) >= 3 or outcome.done())
            collectors = sorted(collectors_running(), key=lambda process: len(process.parents()))
            with LiveMemory(target.pid) as memory:
                while not (was_set or outcome.done()):
                    was_set = memory.read(loader.start, len(original)) != original
            for process in collectors[victims][::-1] if was_set else ():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            return isinstance(outcome.result(), Gap) and was_set

        wait_until(kill_while_it_is_set, "a kill that meets the breakpoint")

        assert target.communicate(b"\n", timeout=DEADLINE_S)[0] == b"alive\n"


@pytest.mark.slow
def test_killing_hangdiag_or_a_collector_harms_nothing(lldb_installed):
    sweep = subprocess.run([sys.executable, ROOT / "scripts" / "kill_sweep.py", "--kills", "12"], capture_output=True)

    assert sweep.returncode == 0, (sweep.stdout + sweep.stderr).decode()

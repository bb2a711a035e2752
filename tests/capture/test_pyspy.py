import os
import sys

import msgspec
import pytest

from hangdiag.capture.python.pyspy import add_python_stacks
from hangdiag.model import Basis
from tests.capture.support import blocked, snapshot_of, wait_until_asleep, wakeups
from tests.support import DEADLINE_S, need_python, started

pytestmark = pytest.mark.usefixtures("siblings_may_trace")

TRANSFERS = """
    import threading
    both_hold = threading.Barrier(2)

    class Account:
        def __init__(self):
            self.lock = threading.Lock()

        def pay(self, other, pin="hunter" + str(2)):
            with self.lock:
                both_hold.wait()
                with other.lock:
                    pass

    a, b = Account(), Account()
    threading.Thread(target=a.pay, args=(b,), name="payer").start()
    print("ready")
    b.pay(a)
"""


def read(pid):
    return add_python_stacks(snapshot_of(pid).processes[0], deadline_s=DEADLINE_S)


def locks(thread, role):
    return {use.label: use.key for use in thread.locks if use.role == role}


def named(process, name):
    return next(thread for thread in process.threads if thread.name == name)


@pytest.mark.parametrize("version", ["3.8", "3.12", "3.14"])
def test_both_edges_of_a_deadlock_between_two_objects(tmp_path, version):
    with blocked(tmp_path, TRANSFERS, python=need_python(version), threads=2) as target:
        before = wakeups(target.pid)
        process, gaps = read(target.pid)
        assert wakeups(target.pid) == before

    main, payer = named(process, "MainThread"), named(process, "payer")
    assert not gaps
    assert process.python_version.startswith(version)
    assert (main.tid, main.python[0].name, main.python[0].source) == (target.pid, "pay", "with other.lock:")
    assert locks(main, "holds")["self.lock"] == locks(payer, "wants")["other.lock"]
    assert locks(payer, "holds")["self.lock"] == locks(main, "wants")["other.lock"] != locks(main, "holds")["self.lock"]
    assert {use.basis for use in main.locks} == {Basis.INFERRED}
    assert b"hunter2" not in msgspec.json.encode(process)


def test_acquire_calls_lists_of_locks_and_condition_waits(tmp_path):
    source = """
        import threading
        table, free, changed = {"a": threading.Lock()}, threading.Lock(), threading.Condition()
        taken = threading.Event()

        def keeper():
            table["a"].acquire()
            taken.set()
            with changed:
                changed.wait()

        threading.Thread(target=keeper, name="keeper").start()
        taken.wait()
        print("ready")
        with free, table["a"], changed:
            pass
    """
    with blocked(tmp_path, source, threads=2) as target:
        process, _ = read(target.pid)

    main, keeper = named(process, "MainThread"), named(process, "keeper")
    assert locks(keeper, "holds") == locks(main, "wants")
    assert (list(locks(main, "holds")), list(locks(main, "wants"))) == (["free"], ['table["a"]'])
    assert not locks(keeper, "wants")


def test_py_spy_is_found_beside_the_interpreter(tmp_path, monkeypatch):
    with blocked(tmp_path, TRANSFERS, threads=2) as target:
        monkeypatch.setenv("PATH", os.devnull)
        process, gaps = read(target.pid)

    assert not gaps
    assert all(thread.python for thread in process.threads)


def test_a_shell_is_no_failure():
    with started(["sh", "-c", "sleep 1000; true"]) as shell:
        wait_until_asleep(shell.pid)
        process, gaps = read(shell.pid)

    assert (process.threads[0].python, gaps) == (None, [])


def test_a_process_that_has_gone(tmp_path):
    with blocked(tmp_path, "print('ready'); input()", python=sys.executable) as target:
        (process,) = snapshot_of(target.pid).processes

    assert [gap.reason for gap in add_python_stacks(process, deadline_s=DEADLINE_S)[1]] == ["exited"]

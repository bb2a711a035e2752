import contextlib
import importlib.util
import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from hangdiag.capture.probe import add_probe
from hangdiag.capture.python.pyspy import add_python_stacks
from tests.capture.support import blocked, collectors_running, snapshot_of, wakeups
from tests.support import DEADLINE_S, need_python, started, wait_until, write_program

pytestmark = pytest.mark.usefixtures("siblings_may_trace")

STUCK_TASKS = """
    import asyncio, sys

    async def fetch(arrived):
        await arrived.wait()

    async def main():
        arrived = asyncio.Event()
        asyncio.get_running_loop().add_reader(0, arrived.set)
        task = asyncio.create_task(fetch(arrived), name="fetcher")
        print("ready")
        await asyncio.gather(task)

    names = set(globals())
    asyncio.run(main())
    import _decimal
    print("finished", set(globals()) - names - {"names", "_decimal"})
"""
RANK = """
    import sys, torch, torch.distributed as dist
    rank = int(sys.argv[1])
    dist.init_process_group("gloo", init_method="file://" + sys.argv[2], rank=rank, world_size=2)
    dist.all_reduce(torch.ones(3))
    dist.broadcast(torch.ones(5), 0) if rank else dist.barrier()
"""


def seen_by_pyspy(*pids):
    """py-spy sees no tasks, as when the interpreter's memory cannot be read."""
    snapshot = snapshot_of(*pids)
    return replace(snapshot, processes=tuple(add_python_stacks(p, deadline_s=60)[0] for p in snapshot.processes))


@pytest.mark.parametrize(
    ("version", "route"),
    [
        ("3.8", "ptrace"),
        ("3.12", "ptrace"),
        ("3.14t", "ptrace"),
        ("3.15", "ptrace"),
        ("3.12", "lldb"),
        ("3.13", "lldb"),
    ],
)
def test_lists_tasks_and_leaves_the_program_as_it_was(tmp_path, monkeypatch, request, version, route):
    if route == "lldb":
        request.getfixturevalue("lldb_installed")
        monkeypatch.setenv("HANGDIAG_NO_PROCFS", "1")
    with blocked(tmp_path, STUCK_TASKS, python=need_python(version), stderr=subprocess.STDOUT) as target:
        snapshot = add_probe(replace_starts(seen_by_pyspy(target.pid)), budget_s=DEADLINE_S)

        assert target.communicate(b"\n", timeout=DEADLINE_S)[0] == b"finished set()\n"
    assert not snapshot.gaps
    main, fetcher = sorted((thread for thread in snapshot.processes[0].threads if thread.task), key=lambda t: t.name)
    assert [frame.name for frame in fetcher.python] == ["wait", "fetch"]
    assert main.python[0].source == "await asyncio.gather(task)"
    assert fetcher.task.awaited_by == (main.id,)
    assert not collectors_running()


def replace_starts(snapshot):
    """The two systems count a process's start time differently."""
    return replace(snapshot, processes=tuple(replace(process, started=None) for process in snapshot.processes))


def test_a_process_with_nothing_to_ask_is_not_touched(tmp_path):
    with blocked(tmp_path, "print('ready'); input()") as target:
        snapshot = seen_by_pyspy(target.pid)

        assert add_probe(snapshot, budget_s=DEADLINE_S) is snapshot


def test_never_when_the_gil_is_stuck(tmp_path):
    source = "import asyncio, ctypes\nasync def main(): print('ready'); ctypes.PyDLL(None).pause()\nasyncio.run(main())"
    with blocked(tmp_path, source) as target:
        before = wakeups(target.pid)
        (gap,) = add_probe(seen_by_pyspy(target.pid), budget_s=DEADLINE_S, ending=True).gaps

        assert wakeups(target.pid) == before
    assert (gap.reason, gap.detail) == ("skipped", "thread MainThread does not let go of the GIL")


def test_a_blocked_write_is_not_cut_short(tmp_path):
    source = "import asyncio, os\nasync def main(): print('ready'); os.write(2, bytes(2**20))\nasyncio.run(main())"
    with blocked(tmp_path, source, stderr=subprocess.PIPE) as target:
        (gap,) = add_probe(seen_by_pyspy(target.pid), budget_s=DEADLINE_S).gaps

        assert len(target.stderr.read()) == 2**20
    assert gap.reason == "skipped"


@pytest.mark.slow
def test_flight_recorder_entries_of_gloo_ranks(tmp_path):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs torch")
    program, environment = write_program(tmp_path, RANK), os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    with contextlib.ExitStack() as stack:
        commands = ([sys.executable, program, rank, tmp_path / "store"] for rank in range(2))
        pids = [stack.enter_context(started(command, env=environment)).pid for command in commands]

        def both_wait():
            snapshot = seen_by_pyspy(*pids)
            mains = [process.threads[0] for process in snapshot.processes]
            places = [main.syscall and main.python and main.python[0].name for main in mains]
            return places == ["barrier", "broadcast"] and snapshot

        snapshot = add_probe(wait_until(both_wait), budget_s=DEADLINE_S)

    assert not snapshot.gaps
    assert [[(c.operation, c.sequence, c.sizes, c.finished) for c in p.collectives] for p in snapshot.processes] == [
        [("all_reduce", 1, ((3,),), True), ("barrier", 2, (), False)],
        [("all_reduce", 1, ((3,),), True), ("broadcast", 2, ((5,),), False)],
    ]

"""What each reader takes from its format. Text that stands here was written for the test."""

import asyncio
import io
import json
import re

import pytest
from rich.console import Console

from hangdiag.traces.formats.pyspy import read_json
from hangdiag.traces.formats.sample import read_sample
from tests.traces.reading import RECORDED, names, read, read_written, recorded, stacks, threads


def main_thread(snapshot):
    (thread,) = [thread for thread in threads(snapshot) if thread.is_main]
    return thread


@pytest.mark.parametrize("name", [name for name in RECORDED if name.startswith("starved/") and "t-int" not in name])
def test_every_tool_gives_the_same_python_stack(name):
    snapshot = read(recorded(name))
    innermost = [(frame.module, frame.name, frame.origin) for frame in main_thread(snapshot).python[:3]]

    assert innermost == [("threading", "wait", "stdlib"), ("queue", "get", "stdlib"), ("starved", "next_job", "user")]
    assert len(snapshot.processes) == 1
    assert len(threads(snapshot)) == (1 if "interrupt" in name or "ipython" in name else 2)


@pytest.mark.parametrize("tool", ["gdb", "lldb", "eu-stack", "eu-stack-verbose", "pystack-native"])
def test_every_tool_gives_the_same_native_stacks(tool):
    snapshot = read(recorded(f"gil_join/{tool}"))
    (other,) = [thread for thread in threads(snapshot) if not thread.is_main]
    telling = {"__pthread_clockjoin_ex", "ffi_call", "take_gil", "PyGILState_Ensure", "start_thread"}

    assert [f for f in names(main_thread(snapshot).native) if f in telling] == ["__pthread_clockjoin_ex", "ffi_call"]
    assert [f for f in names(other.native) if f in telling] == ["take_gil", "PyGILState_Ensure", "start_thread"]


def test_two_tools_on_one_process_make_one_set_of_threads():
    native = recorded("starved/gdb-py-bt-3.12")
    tid = main_thread(read(native)).tid
    snapshot = read(f'Thread {tid} (idle): "MainThread"\n    wait (threading.py:355)\n\n{native}')

    assert len(threads(snapshot)) == 2
    assert main_thread(snapshot).name == "MainThread"


@pytest.mark.parametrize("name", [name for name in RECORDED if "pytest-interrupt" not in name])
def test_a_repeated_dump_adds_nothing(name):
    assert stacks(read(recorded(name) + "\n" + recorded(name))) == stacks(read(recorded(name)))


def test_a_repeat_that_is_cut_short_takes_nothing_away():
    whole = recorded("crossed/py-spy")

    assert stacks(read(whole + "".join(whole.splitlines(keepends=True)[:6]))) == stacks(read(whole))


def test_a_thread_that_ended_between_two_dumps_is_gone():
    first = recorded("starved/faulthandler-3.12")

    assert len(threads(read(first + first[first.index("Current thread") :]))) == 1


def test_subprocesses_keep_their_parent():
    parent, *workers = read(recorded("busy_pool/py-spy-subprocesses")).processes

    assert [(worker.parent, worker.forked_without_exec) for worker in workers] == [(parent.id, True)] * 3


def test_a_chain_gives_the_first_interrupt_with_its_callers():
    (thread,) = threads(read(recorded("interrupted_twice/interrupt-twice")))

    assert (thread.raised, names(thread.python)) == ("KeyboardInterrupt", ["wait", "get", "consume", "<module>"])


def test_the_handler_that_raised_the_interrupt_is_no_part_of_the_wait():
    assert names(main_thread(read(recorded("blocking_loop/interrupt-twice"))).python)[0] == "refresh"


def test_tracebacks_printed_at_once_come_apart():
    snapshot = read_written("""
        Process Worker-1:
        Traceback (most recent call last):
        Traceback (most recent call last):
          File "/usr/lib/python3.12/multiprocessing/process.py", line 314, in _bootstrap
            self.run()
          File "/app/job.py", line 30, in <module>
          File "/usr/lib/python3.12/multiprocessing/process.py", line 108, in run
            collect()
            self._target(*self._args, **self._kwargs)
          File "/app/job.py", line 20, in collect
            results.get()
        KeyboardInterrupt
          File "/app/work.py", line 7, in produce
            sys.stdin.read()
        KeyboardInterrupt
    """)

    assert {process.name: names(process.threads[0].python) for process in snapshot.processes} == {
        "Worker-1": ["produce", "run", "_bootstrap"],
        None: ["collect", "<module>"],
    }


def test_a_helper_interrupted_under_the_same_label_does_not_replace_the_program():
    helper = 'Traceback (most recent call last):\n  File "<string>", line 1, in <module>\nKeyboardInterrupt\n'
    lines = (recorded("starved/interrupt-3.8") + helper).splitlines()

    snapshot = read("".join(f"[rank0]: {line}\n" for line in lines))

    assert [thread.python[0].name for thread in threads(snapshot)] == ["wait", "<module>"]


def test_a_thread_that_died_stays_in_its_process():
    died = """\
Exception in thread producer:
Traceback (most recent call last):
  File "/usr/lib/python3.13/threading.py", line 1041, in _bootstrap_inner
    self.run()
  File "/app/starved.py", line 3, in produce
    jobs.put(rows["id"])
KeyError: 'id'
"""
    (process,) = read(died + recorded("starved/interrupt-3.13")).processes

    assert [(thread.name, thread.raised) for thread in process.threads] == [
        ("producer", "KeyError"),
        (None, "KeyboardInterrupt"),
    ]


def test_an_unrelated_error_in_the_log_is_left_out():
    error = 'Traceback (most recent call last):\n  File "/app/a.py", line 1, in <module>\n    f()\nValueError: no\n'

    assert stacks(read(error + recorded("crossed/py-spy"))) == stacks(read(recorded("crossed/py-spy")))


def test_a_traceback_drawn_by_rich():
    def poll():
        raise KeyboardInterrupt

    console = Console(file=io.StringIO(), width=200, force_terminal=True)
    try:
        poll()
    except KeyboardInterrupt:
        console.print_exception()
    (thread,) = threads(read(console.file.getvalue()))

    assert (thread.raised, thread.python[0].source) == ("KeyboardInterrupt", "raise KeyboardInterrupt")
    assert names(thread.python) == ["poll", "test_a_traceback_drawn_by_rich"]


def test_a_task_printed_by_asyncio():
    async def fetch():
        await asyncio.Event().wait()

    async def printed():
        task, text = asyncio.create_task(fetch(), name="fetcher"), io.StringIO()
        await asyncio.sleep(0)
        task.print_stack(file=text)
        return text.getvalue()

    (thread,) = threads(read(asyncio.run(printed())))

    assert (thread.name, names(thread.python), thread.task is not None) == ("fetcher", ["fetch"], True)


@pytest.mark.parametrize(
    "heading", ["# ThreadID: 14000000000{}", "# Thread: T(14000000000{})", "--- Thread {} ---", ""]
)
def test_threads_listed_by_a_home_made_dumper(heading):
    text = recorded("crossed/pytest-timeout-thread")
    numbers = iter(range(9))

    snapshot = read(re.sub(r"~+ Stack of .*", lambda _: heading.format(next(numbers)), text))

    assert len(snapshot.processes) == 1
    assert [thread.python[0].name for thread in threads(snapshot)][:2] == ["review", "post"]


def test_py_bt_without_its_heading_is_still_innermost_first():
    text = recorded("reentered/gdb-py-bt-3.12")

    assert names(threads(read(text[text.index("  File") :]))[0].python)[0] == "register"


def test_gdb_frames_over_several_lines_with_a_pager_between():
    (thread,) = threads(
        read_written("""
            #0  0x00007f0000000001 in __lll_lock_wait (futex=futex@entry=0x5000, private=0)
                at lowlevellock.c:52
            --Type <RET> for more, q to quit, c to continue without paging--
            #1  0x00007f0000000002 in store::Table<int, void ()>::put(int) const ()
               from /app/libstore.so
            #2  PyEval_EvalFrameEx (f=
                Frame 0xf3c370, for file /app/save.py, line 12, in save (name='a (b'), throwflag=0) at ceval.c:2412
            #3  <signal handler called>
        """)
    )

    assert [(frame.function, frame.module, frame.line) for frame in thread.native] == [
        ("__lll_lock_wait", None, 52),
        ("store::Table::put", "libstore", None),
        ("PyEval_EvalFrameEx", None, 2412),
        ("<signal handler called>", None, None),
    ]
    assert names(thread.python) == ["save"]


def test_a_gdb_frame_cut_inside_its_path_keeps_its_name():
    assert names(threads(read("#4  take_gil () at /build/Python/cev"))[0].native) == ["take_gil"]


def test_gdb_gives_the_owner_of_a_printed_mutex():
    one, other = threads(read(recorded("mutexes/gdb-owners")))

    assert (one.syscall.mutex_owner, other.syscall.mutex_owner) == (other.tid, one.tid)
    assert len(one.native) == len(other.native) == 8


@pytest.mark.parametrize("tool", ["sample", "spindump", "lldb"])
def test_macos_tools_give_the_heaviest_stack(tool):
    snapshot = read(recorded(f"written/metal-{tool}"))
    native = main_thread(snapshot).native

    assert (snapshot.platform, len(snapshot.processes)) == ("darwin", 1)
    assert (native[0].function, native[0].module) == ("__psynch_cvwait", "libsystem_kernel")
    assert "-[_MTLCommandBuffer waitUntilCompleted]" in names(native)
    assert "gc_collect_main" not in names(native)


def test_sample_for_live_capture():
    main, uploader = read_sample(recorded("written/metal-sample"), "mac/4100")

    assert (main.id, main.is_main, len(main.native)) == ("mac/4100/70001", True, 7)
    assert (uploader.name, names(uploader.native)) == ("uploader", ["poll", "??", "thread_start"])


def test_a_sample_that_lost_its_indentation():
    flat = "\n".join(line.lstrip(" +!") for line in recorded("written/metal-sample").splitlines())

    assert stacks(read(flat)) == stacks(read(recorded("written/metal-sample")))


def test_py_spy_json_for_live_capture_and_on_one_line():
    text = recorded("starved/py-spy-json")

    assert [thread.name for thread in read_json(text, "host/1")] == ["heartbeat", "MainThread"]
    assert stacks(read(json.dumps(json.loads(text)))) == stacks(read(text))
    with pytest.raises(ValueError, match="py-spy"):
        read_json("Error: Permission denied", "host/1")


@pytest.mark.parametrize("name", [name for name in RECORDED if name.startswith("awaiting/")])
def test_asyncio_tools_give_tasks_and_their_awaiters(name):
    tasks = {thread.name: thread for thread in threads(read(recorded(name)))}

    assert names(tasks["config loader"].python) == ["Event.wait", "load"]
    assert tasks["config loader"].task.awaited_by == (tasks["Task-1"].id,)
    assert tasks["ticker"].task.awaited_by == ()


def test_the_watchdog_gives_each_ranks_collective():
    snapshot = read(recorded("written/nccl-watchdog"))

    assert {p.rank: [(each.operation, each.sequence) for each in p.collectives] for p in snapshot.processes} == {
        0: [("all_gather", 77)],
        1: [("all_gather", 77)],
        2: [("all_reduce", 77)],
    }
    assert [names(thread.python) for thread in threads(snapshot)] == [["all_reduce", "log_loss", "<module>"]]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("ranks/torchrun-late", "collective-timeout"),
        ("ranks/torchrun-absent", "rendezvous-timeout"),
        ("ranks/torchrun-mismatch", "collective-mismatch"),
        ("written/nccl-not-destroyed", "group-not-destroyed"),
        ("written/hung-task", "hung-task"),
    ],
)
def test_log_clues_become_messages(name, kind):
    assert {message.kind for message in read(recorded(name)).messages} == {kind}


def test_a_hung_task_gives_its_kernel_stack():
    (process,) = read(recorded("written/hung-task")).processes
    (thread,) = process.threads

    assert (process.pid, thread.tid, thread.state) == (4100, 4107, "disk")
    assert thread.kernel == ("__schedule", "io_schedule", "folio_wait_bit_common", "nfs_file_read")


def test_credentials_and_locals_are_not_kept():
    snapshot = read_written("""
        Process 4100: python sync.py --token tok-1234 postgres://app:pw-1234@db/jobs
        Thread 4100 (idle): "MainThread"
            connect (sync.py:9)
                Locals:
                    greeting: "local-1234 (hello.py:3)"
        Traceback (most recent call last):
          File "/app/other.py", line 9, in <module>
            login(password="pass-1234")
        KeyboardInterrupt
    """)

    assert len(threads(snapshot)) == 2
    assert "-1234" not in repr(snapshot)


def test_prose_and_ordinary_logs_hold_no_stack():
    assert not read_written("""
        Fixed in #123 (see also #124). Thread 2 is slow (sometimes).
        #1 Install the package (pip install x)
        Process 12: done
        INFO     root:train.py:88 step 100 (loss.py:12)
        app/models.py:12: error: Incompatible types
        ├── requests 2.32.0
        RuntimeError: no stack here
    """)

"""py-spy prints a bare file name when it cannot see the package on disk. Well-known frames get theirs back."""

from collections import deque

from msgspec.structs import replace

from hangdiag.model import Frame
from hangdiag.normalise.frames import python_frame
from hangdiag.traces.dumps import Dump

_FUNCTIONS = {
    "asyncio/base_events.py": "_run_once run_forever run_until_complete",
    "concurrent/futures/_base.py": "result exception wait as_completed result_iterator",
    "concurrent/futures/process.py": "_process_worker _queue_management_worker",
    "concurrent/futures/thread.py": "_worker _python_exit",
    "logging/__init__.py": "acquire _acquireLock callHandlers",
    "multiprocessing/connection.py": "_recv _recv_bytes recv_bytes _send _send_bytes send_bytes _poll poll wait",
    "multiprocessing/pool.py": "_handle_workers _handle_tasks _handle_results _terminate_pool _help_stuff_finish",
    "multiprocessing/popen_fork.py": "_launch poll wait",
    "multiprocessing/process.py": "_bootstrap",
    "multiprocessing/queues.py": "get put _feed _finalize_join",
    "multiprocessing/synchronize.py": "__enter__ wait",
    "multiprocessing/util.py": "_exit_function _run_finalizers",
    "torch/distributed/distributed_c10d.py": "all_gather all_reduce barrier broadcast init_process_group",
    "torch/utils/data/dataloader.py": "_try_get_data _try_get_batch _get_data _get_batch",
}
_PATHS = {(path.rpartition("/")[2], name): path for path, names in _FUNCTIONS.items() for name in names.split()}


def restore_packages(dump: Dump) -> None:
    files = (frame.file or "" for stack in dump.stacks for frame in stack.python)
    if not any("/" in file or "\\" in file for file in files):
        for stack in dump.stacks:
            stack.python = deque(map(_restored, stack.python))


def _restored(frame: Frame) -> Frame:
    path = _PATHS.get((frame.file or "", frame.function))
    return replace(python_frame(frame.function, path, frame.line), file=frame.file) if path else frame

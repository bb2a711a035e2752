"""Runs inside the target, on Python 3.8 or later. It only reads, and calls none of the program's own code."""

import _thread
import sys

TYPE_CHECKING = False  # An import could wait on a lock.
if TYPE_CHECKING:
    from typing import Any

_MOST_TASKS = 5000


def start(wanted: "list[str]", path: str) -> None:
    """Return at once, so that the thread that runs the injected call can go on."""
    try:
        _thread.start_new_thread(answer, (wanted, path))
    except RuntimeError:  # No new threads at exit.
        answer(wanted, path)


def answer(wanted: "list[str]", path: str) -> None:
    """Writes a Python literal and a newline."""
    found = {}
    for name in wanted:
        try:
            found[name] = {"tasks": tasks, "flight_recorder": flight_recorder}[name]()
        except Exception as error:
            found["error"] = type(error).__name__
    try:
        with open(path, "r+b") as file:
            file.write(ascii(found).encode() + b"\n")
    except OSError:  # hangdiag gave up waiting. A traceback would appear in the program's output.
        return


def flight_recorder() -> "Any":
    return sys.modules["torch"]._C._distributed_c10d._dump_fr_trace_json().decode()


def tasks() -> "Any":
    asyncio = sys.modules["asyncio"]
    loops = set()
    for frame in sys._current_frames().values():
        for each in _callers(frame):
            if each.f_globals.get("__package__") == "asyncio":
                owner = each.f_locals.get("self")
                candidates = (owner, getattr(owner, "_loop", None), each.f_locals.get("loop"))
                loops |= {loop for loop in candidates if isinstance(loop, asyncio.AbstractEventLoop)}
    return [_task(task, loop) for loop in loops for task in list(asyncio.all_tasks(loop))[:_MOST_TASKS]]


def _callers(frame: "Any") -> "Any":
    while frame:
        yield frame
        frame = frame.f_back


def _task(task: "Any", loop: object) -> "dict[str, Any]":
    frames, awaited = [], task.get_coro()
    while frame := getattr(awaited, "cr_frame", None) or getattr(awaited, "gi_frame", None):
        code = frame.f_code
        frames.append((getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno))
        awaited = getattr(awaited, "cr_await", None) or getattr(awaited, "gi_yieldfrom", None)
    future = getattr(task, "_fut_waiter", None)
    return {
        "name": task.get_name(),
        "address": id(task),
        "loop": id(loop),
        "awaits": None if future is None else id(future),
        "gathers": [id(child) for child in getattr(future, "_children", ())],
        "frames": frames[::-1],
    }

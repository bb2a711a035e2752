"""`py-spy dump --json`."""

import msgspec

from hangdiag.model import ProcessId, Thread
from hangdiag.traces.frames import native_frame, python_frame


class _Frame(msgspec.Struct):
    name: str
    filename: str
    line: int = 0
    module: str | None = None  # A native frame's library.


class _Thread(msgspec.Struct):
    frames: list[_Frame]
    thread_id: int
    pid: int | None = None
    os_thread_id: int | None = None
    thread_name: str | None = None
    active: bool | None = None
    owns_gil: bool | None = None


def read_json(text: str | bytes, process_id: ProcessId) -> tuple[Thread, ...]:
    """The threads of one process. Locals are never kept. Raises ValueError when the text is not py-spy's."""
    return tuple(thread for threads in read_json_by_pid(text, process_id).values() for thread in threads)


def read_json_by_pid(text: str | bytes, process_id: ProcessId) -> dict[int | None, list[Thread]]:
    try:
        dumped = msgspec.json.decode(text, type=list[_Thread])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"not the output of py-spy dump --json: {error}") from error
    by_pid: dict[int | None, list[Thread]] = {}
    for thread in dumped:
        by_pid.setdefault(thread.pid, []).append(_thread(thread, process_id))
    return by_pid


def _thread(dumped: _Thread, process_id: ProcessId) -> Thread:
    python = tuple(python_frame(f.name, f.filename, f.line) for f in dumped.frames if not _is_native(f))
    native = tuple(
        native_frame(f.name, f.module, f.filename if f.line else None, f.line) for f in dumped.frames if _is_native(f)
    )
    is_main = None
    if dumped.thread_name == "MainThread" or (dumped.pid and dumped.os_thread_id == dumped.pid):
        is_main = True
    elif dumped.thread_name:
        is_main = False
    return Thread(
        id=f"{process_id}/{dumped.os_thread_id or dumped.thread_id}",
        tid=dumped.os_thread_id,
        ident=dumped.thread_id,
        name=dumped.thread_name,
        is_main=is_main,
        state=None if dumped.active is None else "running" if dumped.active else "sleeping",
        python=python,
        native=native or None,
        holds_gil=dumped.owns_gil,
    )


def _is_native(frame: _Frame) -> bool:
    return frame.module is not None and not frame.filename.endswith((".py", ".pyx"))

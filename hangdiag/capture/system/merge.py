"""Put what a collector saw of each thread together with what the system showed."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from hangdiag.model import Process, Thread


def merge_threads(process: Process, seen: Sequence[Thread], combine: Callable[[Thread, Thread], Thread]) -> Process:
    """By tid. On macOS each tool numbers the threads in its own way, and only the main thread can be matched."""
    by_tid = {thread.tid: thread for thread in seen if thread.tid is not None}
    known_tids = {thread.tid for thread in process.threads} - {None}
    renumbered_main = next((thread for thread in seen if thread.is_main and thread.tid not in known_tids), None)
    threads, used = [], set()
    for known in process.threads:
        match = None if known.task else by_tid.get(known.tid or 0) or (renumbered_main if known.is_main else None)
        threads.append(combine(known, match) if match else known)
        used.add(match and match.id)
    return replace(process, threads=(*threads, *(thread for thread in seen if thread.id not in used)))

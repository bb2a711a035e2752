"""Finds the workers of any library's pool."""

from hangdiag.diagnose.index import patterns
from hangdiag.diagnose.index.snapshot_index import Object, SnapshotIndex
from hangdiag.model import Process, Thread


def members_of(index: SnapshotIndex, process: Process, members: list[Object]) -> list[Thread]:
    """The live threads or main threads behind Process and Thread objects."""
    found = []
    for member in members:
        child = index.process_near(process, member.get("_popen").number("pid"))
        found.append(index.main_of(child) if child else index.by_ident(process, member.value("_ident")))
    return [worker for worker in found if worker]


def busy_among(index: SnapshotIndex, workers: list[Thread]) -> list[Thread]:
    return [worker for worker in workers if not index.is_idle(worker)]


def running_in(index: SnapshotIndex, process: Process, pattern: str) -> list[Thread]:
    related = [process, *index.descendants(process)] if index.has_kernel_facts else index.processes.values()
    return [thread for each in related for thread in each.threads if patterns.has(thread.python, pattern)]

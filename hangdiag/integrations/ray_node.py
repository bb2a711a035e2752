"""Runs on each node of a Ray cluster, as a task: a look at the node's workers and drivers."""

import contextlib
import os
import time
from collections.abc import Sequence

import msgspec
import psutil
from msgspec.structs import replace

from hangdiag.capture.system.base import thread_id
from hangdiag.capture.system.memory import ReadError
from hangdiag.capture.system.procfs.memory import LiveMemory
from hangdiag.diagnose.index import patterns
from hangdiag.model import Process, ProcessId, Snapshot, Thread, ThreadId
from hangdiag.model.combine import combine
from hangdiag.watch.settings import Settings
from hangdiag.watch.sources import Query, Source
from hangdiag.watch.stall_detector import StallDetector

_LOOKS, _LOOK_GAP_S = 5, 0.6
_WAITING = "ray._private.worker.get_objects|ray._private.worker.wait"
_TASK_ID_BYTES = 24
_NOT_WORK = ("ray::IDLE", "ray::DashboardAgent", "ray::RuntimeEnvAgent", "ray::hangdiag")


class NodeAnswer(msgspec.Struct):
    snapshot: Snapshot
    # For each thread in ray.get or ray.wait, the stretches of its ObjectRefs that may be a task's id.
    awaited: dict[ThreadId, list[str]]


def look(drivers: Sequence[int], sudo: bool) -> bytes:
    raylets = [parent.pid for parent in psutil.Process().parents() if parent.name() == "raylet"]
    drivers = [pid for pid in drivers if psutil.pid_exists(pid)]
    detectors = [StallDetector(pid, stall_s=_LOOKS * _LOOK_GAP_S, sudo=sudo) for pid in (*drivers, *raylets[:1])]
    for index in range(_LOOKS):
        time.sleep(_LOOK_GAP_S if index else 0)
        snapshots = [detector.snapshot("attach") for detector in detectors]
    seen = combine(snapshots)
    processes = _users_processes(seen.processes, drivers)
    kept = {process.id for process in processes}
    snapshot = replace(
        seen,
        processes=tuple(processes),
        goals=tuple(thread_id(pid, pid) for pid in drivers),
        command=seen.command if drivers else (),
        quiet_s=None,
        gaps=tuple(gap for gap in seen.gaps if gap.process in kept),
    )
    awaited = {
        thread.id: _id_candidates(process, thread)
        for process in processes
        for thread in process.threads
        if patterns.has((thread.python or ())[:1], _WAITING)
    }
    return msgspec.msgpack.encode(NodeAnswer(snapshot, awaited))


def look_deeper(data: bytes, source: Source, query: Query, settings: Settings) -> bytes:
    return msgspec.msgpack.encode(source.add(msgspec.msgpack.decode(data, type=Snapshot), query, settings))


def _users_processes(processes: Sequence[Process], drivers: Sequence[int]) -> list[Process]:
    """Drivers, workers that have work, and what those started. Ray's own daemons and spare workers are left out."""
    kept: dict[ProcessId, Process] = {}
    for process in processes:  # Parents come first.
        title = process.argv[0] if process.argv else ""
        is_worker = title.startswith("ray::") and not title.startswith(_NOT_WORK)
        is_rays_own = title.startswith("ray::") or any(f"{os.sep}ray{os.sep}" in word for word in process.argv[:3])
        if process.pid in drivers or is_worker or (process.parent in kept and not is_rays_own):
            kept[process.id] = process
    return list(kept.values())


def _id_candidates(process: Process, thread: Thread) -> list[str]:
    """An object's id starts with its task's. Where in an ObjectRef it lies is settled by finding it among the tasks."""
    refs = thread.python[0].refs if thread.python else {}
    found: list[str] = []
    with contextlib.suppress(OSError, ReadError), LiveMemory(process.pid or 0) as memory:
        for address in (*refs.get("object_refs", ()), *refs.get("ray_waitables", ())):
            data = memory.read(address + 16, 32 + _TASK_ID_BYTES)
            found += [data[start : start + _TASK_ID_BYTES].hex() for start in range(0, 33, 8)]
    return found

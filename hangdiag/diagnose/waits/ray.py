"""Waits for Ray tasks and actors."""

from hangdiag.diagnose.index.naming import listed
from hangdiag.diagnose.index.snapshot_index import SnapshotIndex
from hangdiag.diagnose.waits.common import representatives
from hangdiag.model import Basis, Kind, Process, RemoteCall, Thread, Wait


def remote_wait(index: SnapshotIndex, thread: Thread) -> Wait | None:
    calls = thread.remote_calls
    if not calls:
        return None
    # A result that can never come outweighs those that are on their way.
    unplaceable = next((call for call in calls if can_never_be_placed(index, call)), None)
    processes = [index.processes.get(id) for call in calls for id in call.processes]
    workers = [each for process in processes if process for each in _executing(index, process)]
    timeout = next((frame.values["timeout"] for frame in thread.python or () if "timeout" in frame.values), "unread")
    basis = min((call.basis for call in calls), key=lambda basis: basis.strength)
    # Only an actor that runs one call at a time, on its main thread, is sure to answer no other meanwhile.
    is_placed = all(processes) and all(call.state != "unplaced" for call in calls)
    serial = is_placed and all(each.is_main for each in workers)
    certain = basis is Basis.OBSERVED and workers and serial and not any(map(index.is_idle, workers))
    return Wait(
        waiter=thread.id,
        kind=Kind.REMOTE_CALL,
        what=f"the result of {listed([f'`{call.name}`' for call in ([unplaceable] if unplaceable else calls)], 2)}",
        basis=basis,
        releasers=() if unplaceable else representatives(workers) or None,
        could_also=() if certain else None,
        timed=timeout is not None,
    )


def can_never_be_placed(index: SnapshotIndex, call: RemoteCall) -> bool:
    """No node is large enough, or what it needs belongs to actors that sit idle and will not give it back."""
    if call.state != "unplaced":
        return False
    holders = [index.processes.get(id) for id in call.processes]
    idle = [bool(each and _is_actor(each) and all(map(index.is_idle, _executing(index, each)))) for each in holders]
    return not call.fits or (bool(idle) and all(idle))


def _is_actor(process: Process) -> bool:
    return (process.role or "").startswith("actor ")


def _executing(index: SnapshotIndex, process: Process) -> list[Thread]:
    main = index.main_of(process)
    if main and not index.is_idle(main):
        return [main]
    busy = [thread for thread in process.threads if thread.python and not index.is_idle(thread)]
    return busy or ([main] if main else [])

"""Waits for Ray tasks and actors."""

from hangdiag.diagnose.naming import listed
from hangdiag.diagnose.scene import Scene
from hangdiag.diagnose.waits.common import representatives
from hangdiag.model import Basis, Kind, Process, RemoteCall, Thread, Wait


def remote_wait(scene: Scene, thread: Thread) -> Wait | None:
    calls = thread.remote_calls
    if not calls:
        return None
    # A result that can never come outweighs those that are on their way.
    homeless = next((call for call in calls if is_homeless(scene, call)), None)
    processes = [scene.processes.get(id) for call in calls for id in call.processes]
    workers = [each for process in processes if process for each in _executing(scene, process)]
    timeout = next((frame.values["timeout"] for frame in thread.python or () if "timeout" in frame.values), "unread")
    basis = min((call.basis for call in calls), key=lambda basis: basis.strength)
    # Only an actor that runs one call at a time, on its main thread, is sure to answer no other meanwhile.
    serial = (
        all(processes) and all(call.state != "unplaced" for call in calls) and all(each.is_main for each in workers)
    )
    certain = basis is Basis.OBSERVED and workers and serial and not any(map(scene.is_idle, workers))
    return Wait(
        waiter=thread.id,
        kind=Kind.REMOTE_CALL,
        what=f"the result of {listed([f'`{call.name}`' for call in ([homeless] if homeless else calls)], 2)}",
        basis=basis,
        releasers=() if homeless else representatives(workers) or None,
        could_also=() if certain else None,
        timed=timeout is not None,
    )


def is_homeless(scene: Scene, call: RemoteCall) -> bool:
    """No node is large enough, or what it needs belongs to actors that sit idle and will not give it back."""
    if call.state != "unplaced":
        return False
    holders = [scene.processes.get(id) for id in call.processes]
    idle = [bool(each and _is_actor(each) and all(map(scene.is_idle, _executing(scene, each)))) for each in holders]
    return not call.fits or (bool(idle) and all(idle))


def _is_actor(process: Process) -> bool:
    return (process.role or "").startswith("actor ")


def _executing(scene: Scene, process: Process) -> list[Thread]:
    main = scene.main_of(process)
    if main and not scene.is_idle(main):
        return [main]
    busy = [thread for thread in process.threads if thread.python and not scene.is_idle(thread)]
    return busy or ([main] if main else [])

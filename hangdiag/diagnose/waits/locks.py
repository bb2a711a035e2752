"""Waits for locks: Python's, C libraries', the import system's and the GIL."""

from collections import defaultdict

from hangdiag.diagnose import patterns
from hangdiag.diagnose.scene import Scene
from hangdiag.diagnose.waits.common import able_to_call, active_threads, named, principals, representatives, wait_of
from hangdiag.model import Basis, Kind, LockUse, Process, Thread, ThreadId, Wait

_NOUNS = {"semaphore": "semaphore", "process-semaphore": "semaphore"}


def wanted_lock(thread: Thread) -> LockUse | None:
    return next((use for use in thread.locks or () if use.role == "wants"), None)


def _holders(scene: Scene) -> dict[str, list[tuple[Thread, LockUse]]]:
    holders = defaultdict(list)
    for thread in scene.threads.values():
        for use in thread.locks or ():
            if use.role == "holds":
                holders[use.key].append((thread, use))
    return holders


def holders_of(scene: Scene, key: str | None) -> list[tuple[Thread, LockUse]]:
    return scene.once_overall(_holders).get(key or "", [])


def lock_wait(scene: Scene, thread: Thread, wanted: LockUse) -> Wait:
    process, holders = scene.process_of(thread), holders_of(scene, wanted.key)
    label = wanted.label or next((use.label for _, use in holders if use.label), None)
    noun = _NOUNS.get(wanted.kind, "lock")
    what = "the lock inside a buffered file or stream" if wanted.kind == "buffer" else named(noun, label)
    kind = Kind.SEMAPHORE if noun == "semaphore" else Kind.LOCK

    def wait(releasers: tuple[ThreadId, ...] | None, basis: Basis, could_also: tuple[str, ...] | None) -> Wait:
        facts = {"lock": wanted.kind, "label": label, "owner_gone": bool(wanted.owner_ident and not releasers)}
        basis = min(basis, wanted.basis, key=lambda each: each.strength)
        return wait_of(
            thread, kind, what, basis, key=wanted.key, releasers=releasers, could_also=could_also, facts=facts
        )

    if wanted.owner_ident:
        owner = scene.by_ident(process, wanted.owner_ident)
        return wait((owner.id,) if owner else (), Basis.OBSERVED, ())
    shared = wanted.kind.startswith("process-")
    scope = scene.once_overall(_python_processes) if shared else (process.id,)
    observed = [holder for holder in holders if holder[1].basis is Basis.OBSERVED]
    holders = observed if observed and kind is Kind.LOCK else holders
    others, others_basis = able_to_call(scene, thread, wanted.address, ["release"])
    others = tuple(each for each in others if not _wants(scene.threads[each], wanted.key))
    if holders:
        releasers = representatives(holder for holder, _ in holders)
        # A lock that its holder takes again on purpose is a signal, for another thread to release.
        if (releasers == (thread.id,) or kind is Kind.SEMAPHORE) and others and others_basis is Basis.INFERRED:
            return wait(tuple(dict.fromkeys((*releasers, *others))), Basis.INFERRED, scope)
        certain = bool(observed) and kind is Kind.LOCK and wanted.basis is Basis.OBSERVED
        return wait(releasers, Basis.OBSERVED if observed else Basis.INFERRED, () if certain else scope)
    if not wanted.address or (shared and _has_unseen_relatives(scene)):
        return wait(others or None, Basis.GUESSED, None)
    if shared and (elsewhere := _other_users(scene, thread, wanted)):
        return wait((*others, *elsewhere), Basis.GUESSED, scope)
    return wait(others, others_basis if others or others_basis is Basis.OBSERVED else Basis.INFERRED, scope)


def _wants(thread: Thread, key: str) -> bool:
    return any(use.role == "wants" and use.key == key for use in thread.locks or ())


def _has_unseen_relatives(scene: Scene) -> bool:
    """Whether the tree begins at a worker, as under `attach`, so that its parent and siblings are not in view."""
    tops = (scene.process_of(scene.threads[goal]) for goal in scene.goals)
    started_as_worker = "multiprocess*.process._bootstrap"
    return any(
        top.parent not in scene.processes
        and (top.forked_without_exec or patterns.has(top.threads[0].python, started_as_worker))
        for top in tops
    )


def _python_processes(scene: Scene) -> tuple[str, ...]:
    return tuple(process.id for process in scene.processes.values() if process.threads)


def _other_users(scene: Scene, thread: Thread, wanted: LockUse) -> tuple[ThreadId, ...]:
    """For a semaphore, any related process may post. A lock's holder would have shown on a stack we could read."""
    process = scene.process_of(thread)
    related = [*scene.children(process), *filter(None, [scene.processes.get(process.parent or "")])]
    threads = [scene.threads[each] for each in principals(scene, related)]
    if wanted.kind == "process-lock":
        threads = [each for each in threads if each.python and each.locks is None]
    return representatives(each for each in threads if not scene.is_idle(each) and not _wants(each, wanted.key))


def mutex_wait(scene: Scene, thread: Thread) -> Wait | None:
    call, process = thread.syscall, scene.process_of(thread)
    if not call or call.mutex_owner is None:
        return None
    owner = scene.by_tid(process, call.mutex_owner)
    library = next((frame.module for frame in thread.native or () if frame.origin == "library"), None)
    return wait_of(
        thread,
        Kind.LOCK,
        f"a C mutex in {library}" if library else "a C mutex",
        Basis.OBSERVED,
        key=f"{process.id}/{call.address or call.mutex_owner:x}",
        releasers=(owner.id,) if owner else (),
        could_also=(),
        facts={"lock": "mutex", "owner_gone": owner is None},
    )


def _gil_holder(scene: Scene, process: Process) -> Thread | None:
    return next((thread for thread in process.threads if thread.holds_gil), None)


def gil_wait(scene: Scene, thread: Thread) -> Wait:
    process = scene.process_of(thread)
    holder, key = scene.once(_gil_holder, process), f"{process.id}/gil"
    if holder is None or holder is thread:
        others = active_threads(scene, process, but=thread)
        return wait_of(thread, Kind.GIL, "the GIL", Basis.GUESSED, key=key, releasers=others or None)
    # Its 5 ms timeout only makes it ask again.
    fields = {"key": key, "releasers": (holder.id,), "could_also": (), "timed": False, "remaining_s": None}
    return wait_of(thread, Kind.GIL, "the GIL", Basis.INFERRED if scene.is_text else Basis.OBSERVED, **fields)


def import_wait(scene: Scene, thread: Thread) -> Wait:
    process, lock = scene.process_of(thread), scene.local(thread, "importlib._bootstrap.acquire")
    module = lock.value("name")
    what = f"the import of `{module}` to finish" if module else "an import in another thread to finish"
    fields = {"key": f"{process.id}/import/{module}", "facts": {"module": module}}
    if ident := lock.number("owner"):
        owner = scene.by_ident(process, ident)
        releasers = (owner.id,) if owner else ()
        return wait_of(thread, Kind.IMPORT_LOCK, what, Basis.OBSERVED, releasers=releasers, could_also=(), **fields)
    importing = "importlib._bootstrap._load_unlocked|importlib._bootstrap_external.exec_module"
    others = tuple(each.id for each in process.threads if each is not thread and patterns.has(each.python, importing))
    basis = Basis.INFERRED if len(others) == 1 else Basis.GUESSED
    return wait_of(thread, Kind.IMPORT_LOCK, what, basis, releasers=others or None, could_also=(process.id,), **fields)

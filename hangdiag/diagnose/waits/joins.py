"""Waits for a thread or a process to end."""

from msgspec.structs import replace

from hangdiag.diagnose.index import patterns
from hangdiag.diagnose.index.naming import listed, process_name, who
from hangdiag.diagnose.index.snapshot_index import SnapshotIndex
from hangdiag.diagnose.waits.common import active_threads, principals, representatives, wait_of, working_children
from hangdiag.diagnose.waits.registry import explains
from hangdiag.libraries import ROLES
from hangdiag.model import Basis, Facts, Kind, Process, Thread, Wait


@explains(Kind.THREAD_EXIT)
def thread_join(index: SnapshotIndex, thread: Thread) -> Wait:
    process, call = index.process_of(thread), thread.syscall
    if call and call.name == "join":
        joined = list(filter(None, [index.by_tid(process, call.pid)]))
    elif patterns.has((thread.python or ())[:2], "threading.join"):
        joined = list(filter(None, [index.by_ident(process, index.local(thread, "threading.join").value("_ident"))]))
    else:
        joined = [other for other in process.threads if other.is_daemon is False and other is not thread]
    facts = Facts(at_exit=index.at_exit(thread))
    if not joined:
        others = active_threads(index, process, but=thread) or None
        return wait_of(thread, Kind.THREAD_EXIT, "a thread to end", Basis.GUESSED, releasers=others, facts=facts)
    releasers = representatives(joined)
    what = f"{listed([who(index, index.threads[each]) for each in releasers], 3)} to end"
    wait = wait_of(thread, Kind.THREAD_EXIT, what, Basis.OBSERVED, releasers=releasers, could_also=(), facts=facts)
    return replace(wait, needs="all")


@explains(Kind.PROCESS_EXIT)
def process_wait(index: SnapshotIndex, thread: Thread) -> Wait:
    process, call = index.process_of(thread), thread.syscall
    pid = call.pid if call and call.name == "wait" else None
    pid = pid or index.local(thread, ROLES.names_child).number("pid")
    if child := index.process_near(process, pid):
        return exit_wait(index, thread, [child], Basis.OBSERVED)
    working = [index.process_of(index.threads[each]) for each in working_children(index, process)]
    by_kernel = bool(call and call.name == "wait" and not thread.kernel)
    children = index.children(process) if by_kernel else working or index.children(process)
    if pid or not children:
        what = f"the exit of pid {pid}" if pid else "the exit of a child process"
        return wait_of(thread, Kind.PROCESS_EXIT, what, Basis.INFERRED)
    return exit_wait(index, thread, children, Basis.OBSERVED if by_kernel else Basis.INFERRED)


def exit_wait(index: SnapshotIndex, thread: Thread, children: list[Process], basis: Basis) -> Wait:
    what = f"the exit of {process_name(children[0]) if len(children) == 1 else f'its {len(children)} children'}"
    releasers = principals(index, children)
    scope = () if all(child.threads for child in children) else None
    return wait_of(thread, Kind.PROCESS_EXIT, what, basis, releasers=releasers or None, could_also=scope)

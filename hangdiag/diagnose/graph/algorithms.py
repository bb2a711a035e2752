"""Algorithms on the wait graph. They know nothing of stacks or rules."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set

from hangdiag.model import Basis, ProcessId, ThreadId, Wait

Edges = Callable[[ThreadId], Sequence[ThreadId]]


def able_to_proceed(processes: Mapping[ThreadId, ProcessId], waits: Mapping[ThreadId, Wait]) -> set[ThreadId]:
    """Every thread that something could yet wake. Whatever is unknown counts as able."""
    waiting_on: dict[ThreadId, list[ThreadId]] = defaultdict(list)
    helped_by: dict[ProcessId, list[ThreadId]] = defaultdict(list)
    missing: dict[ThreadId, int] = {}
    known = set(processes.values())
    pending = []
    for thread in processes:
        wait = waits.get(thread)
        if wait is None or wait.timed or wait.could_also is None or not known.issuperset(wait.could_also):
            pending.append(thread)
            continue
        releasers = set(wait.releasers or ())
        missing[thread] = len(releasers) if wait.needs == "all" else 1
        for releaser in releasers:
            waiting_on[releaser].append(thread)
        for process in wait.could_also:
            helped_by[process].append(thread)
    pending += [releaser for releaser in waiting_on if releaser not in processes]
    able: set[ThreadId] = set()
    while pending:
        if (thread := pending.pop()) in able:
            continue
        able.add(thread)
        pending += helped_by.pop(processes.get(thread, ""), ())
        for waiter in waiting_on.pop(thread, ()):
            missing[waiter] -= 1
            if missing[waiter] == 0:
                pending.append(waiter)
    return able


def closed_set(waits: Mapping[ThreadId, Wait]) -> set[ThreadId]:
    """The largest set of these waits that cannot end unless one of its own members goes on."""
    waiters = _waiters(waits)
    spare = {id: len(set(wait.releasers or ())) if wait.needs == "all" else 1 for id, wait in waits.items()}
    free = [id for id in waiters if id not in waits] + [id for id, wait in waits.items() if not wait.releasers]
    for thread in free:
        for waiter in waiters.get(thread, ()):
            spare[waiter] -= 1
            if spare[waiter] == 0:
                free.append(waiter)
    return waits.keys() - free


def held_up_by(roots: Iterable[ThreadId], waits: Mapping[ThreadId, Wait], *, wholly: bool) -> Set[ThreadId]:
    """The roots, and those who wait for them, nearest first. `wholly`: only those who wait for nobody else."""
    waiters = _waiters(waits)
    left = {id: len(set(wait.releasers or ())) if wholly and wait.needs == "any" else 1 for id, wait in waits.items()}
    found = dict.fromkeys(roots)
    pending = list(found)
    for thread in pending:
        for waiter in waiters.get(thread, ()):
            left[waiter] -= 1
            if left[waiter] == 0 and waiter not in found:
                found[waiter] = None
                pending.append(waiter)
    return found.keys()


def _waiters(waits: Mapping[ThreadId, Wait]) -> dict[ThreadId, list[ThreadId]]:
    waiters = defaultdict(list)
    for waiter, wait in waits.items():
        for releaser in set(wait.releasers or ()):
            waiters[releaser].append(waiter)
    return waiters


def firm_edges(waits: Mapping[ThreadId, Wait]) -> Edges:
    """Guesses may lead to a root, but never close a cycle."""

    def edges(thread: ThreadId) -> Sequence[ThreadId]:
        wait = waits.get(thread)
        return wait.releasers or () if wait and wait.basis is not Basis.GUESSED else ()

    return edges


def follow(goals: Iterable[ThreadId], waits: Mapping[ThreadId, Wait]) -> dict[ThreadId, ThreadId | None]:
    """Each thread that the goals wait for, nearest first, with its waiter on a path that has the fewest guesses."""
    reached: dict[ThreadId, ThreadId | None] = {}
    pending: deque[tuple[ThreadId, ThreadId | None]] = deque((goal, None) for goal in goals)
    guessed: deque[tuple[ThreadId, ThreadId | None]] = deque()
    while pending or guessed:
        if not pending:
            pending, guessed = guessed, pending
        thread, waiter = pending.popleft()
        if thread not in reached:
            reached[thread] = waiter
            if wait := waits.get(thread):
                queue = guessed if wait.basis is Basis.GUESSED else pending
                queue.extend((releaser, thread) for releaser in wait.releasers or ())
    return reached


def path_to(thread: ThreadId, reached: Mapping[ThreadId, ThreadId | None]) -> list[ThreadId]:
    path = [thread]
    while (waiter := reached.get(path[-1])) is not None:
        path.append(waiter)
    return path[::-1]


def cycles(threads: Iterable[ThreadId], edges: Edges) -> list[list[ThreadId]]:
    """The strongly connected components that contain a cycle, by Tarjan's method without recursion."""
    order: dict[ThreadId, int] = {}
    lowest: dict[ThreadId, int] = {}  # Only for threads not yet put in a component.
    stack: list[ThreadId] = []
    found = []
    for start in threads:
        calls = [] if start in order else [(start, iter(edges(start)), len(stack))]
        while calls:
            thread, successors, height = calls[-1]
            if thread not in order:
                order[thread] = lowest[thread] = len(order)
                stack.append(thread)
            for successor in successors:
                if successor not in order:
                    calls.append((successor, iter(edges(successor)), len(stack)))
                    break
                if successor in lowest:
                    lowest[thread] = min(lowest[thread], order[successor])
            else:
                calls.pop()
                if lowest[thread] < order[thread]:
                    lowest[calls[-1][0]] = min(lowest[calls[-1][0]], lowest[thread])
                    continue
                component, stack[height:] = stack[height:], []
                for member in component:
                    del lowest[member]
                if len(component) > 1 or thread in edges(thread):
                    found.append(component)
    return found


def shortest_cycle(start: ThreadId, members: Collection[ThreadId], edges: Edges) -> list[ThreadId]:
    """From `start` round to the thread that waits for it. `members` is its strongly connected component."""
    reached: dict[ThreadId, ThreadId | None] = {start: None}
    pending = deque([start])
    while start not in edges(pending[0]):
        thread = pending.popleft()
        for successor in edges(thread):
            if successor in members and successor not in reached:
                reached[successor] = thread
                pending.append(successor)
    return path_to(pending[0], reached)

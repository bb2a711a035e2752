"""Seeded random wait graphs, checked against brute force."""

import random
from itertools import product

import pytest
from msgspec.structs import replace

from hangdiag.diagnose import diagnose
from hangdiag.diagnose.graph import algorithms
from hangdiag.diagnose.graph.chains import find_chains
from hangdiag.diagnose.graph.wait_graph import WaitGraph
from hangdiag.model import Activity, Basis, Frame, Kind, LockUse, Process, Snapshot, Syscall, Thread, Wait
from hangdiag.model.audit import with_assumed_audits

SEEDS = range(300)
STILL = Activity(window_s=5, samples=5, quiet_s=5)


def random_waits(chance):
    threads = {f"t{index}": chance.choice("pq") for index in range(chance.randint(1, 9))}
    waits = {
        thread: Wait(
            waiter=thread,
            kind=Kind.LOCK,
            what="a lock",
            basis=chance.choice(list(Basis)),
            releasers=tuple(chance.sample(sorted(threads), chance.randint(0, min(3, len(threads))))),
            needs=chance.choice(["any", "all"]),
            could_also=chance.choice([(), (), (), (), (threads[thread],), None]),
            timed=chance.random() < 0.05,
        )
        for thread in threads
        if chance.random() < 0.93
    }
    return threads, waits


def reachable(threads, edges):
    pairs = {(thread, other) for thread in threads for other in edges(thread)}
    for middle, start, end in product(threads, repeat=3):
        if (start, middle) in pairs and (middle, end) in pairs:
            pairs.add((start, end))
    return pairs


def test_who_can_proceed_agrees_with_brute_force():
    stuck_somewhere = 0
    for seed in SEEDS:
        threads, waits = random_waits(random.Random(seed))
        able = set()
        for _, thread in product(threads, repeat=2):
            wait = waits.get(thread)
            free = wait is None or wait.timed or wait.could_also is None
            combine = all if wait and wait.needs == "all" and wait.releasers else any
            if (
                free
                or combine(each in able for each in wait.releasers)
                or any(threads[each] in wait.could_also for each in able)
            ):
                able.add(thread)

        assert algorithms.able_to_proceed(threads, waits) == able, seed
        stuck_somewhere += len(able) < len(threads)
    assert stuck_somewhere > len(SEEDS) / 4


def test_the_closed_set_agrees_with_brute_force():
    for seed in SEEDS:
        _, waits = random_waits(random.Random(seed))
        closed = {thread for thread, wait in waits.items() if wait.releasers}
        for _, thread in product(waits, repeat=2):
            combine = any if waits[thread].needs == "all" else all
            if not combine(each in closed for each in waits[thread].releasers):
                closed.discard(thread)

        assert algorithms.closed_set(waits) == closed, seed


def test_cycles_agree_with_brute_force():
    for seed in SEEDS:
        threads, waits = random_waits(random.Random(seed))
        edges = algorithms.firm_edges(waits)
        pairs = reachable(threads, edges)
        expected = {frozenset(b for b in threads if {(a, b), (b, a)} <= pairs) for a in threads if (a, a) in pairs}

        found = algorithms.cycles(threads, edges)

        assert set(map(frozenset, found)) == expected, seed
        for members in found:
            cycle = algorithms.shortest_cycle(members[0], members, edges)
            assert all(after in edges(before) for before, after in zip(cycle, [*cycle[1:], cycle[0]], strict=True))


def thread_of(index, function, module="app", origin="user", **fields):
    frame = Frame(
        function=function, module=module, origin=origin, file=f"{module}.py", line=index + 1, source="with a:"
    )
    fields.setdefault("syscall", Syscall(name="futex", address=index + 1))
    return Thread(
        id=f"h/1/{index}",
        tid=index + 1,
        is_main=index == 0,
        state="sleeping",
        python=(frame,),
        touches=(),
        activity=STILL,
        **fields,
    )


def random_lock_job(chance):
    """Thread i holds lock i, and wants another's, or one that nobody holds."""
    count = chance.randint(1, 8)
    wanted = [chance.randrange(count + 1) for _ in range(count)]
    threads = [
        thread_of(
            index,
            f"step{index}",
            locks=(
                LockUse(key=f"h/1/{index}", label=f"lock{index}", role="holds", frame=0),
                LockUse(key=f"h/1/{other}", label=f"lock{other}", role="wants", frame=0, address=other + 1),
            ),
        )
        for index, other in enumerate(wanted)
    ]
    process = Process(id="h/1", pid=1, threads=tuple(threads), python_version="3.12.0")
    process = replace(process, files=())
    return wanted, Snapshot(trigger="stall", processes=tuple(with_assumed_audits([process])), goals=("h/1/0",))


def test_the_root_is_where_following_the_waits_ends():
    for seed in SEEDS:
        wanted, snapshot = random_lock_job(random.Random(seed))
        path = [0]
        while wanted[path[-1]] < len(wanted) and wanted[path[-1]] not in path:
            path.append(wanted[path[-1]])
        last = wanted[path[-1]]
        cause = "lock-abandoned" if last == len(wanted) else "reentrant-lock" if last == path[-1] else "lock-deadlock"

        diagnosis = diagnose(snapshot)

        assert [link.thread.tid - 1 for link in find_chains(WaitGraph(snapshot))[0].links] == path, seed
        assert (diagnosis.verdict, diagnosis.findings[0].id) == ("stuck", cause), seed
        assert [thread.id for thread in diagnosis.findings[0].threads] == [f"h/1/{index}" for index in path], seed


@pytest.mark.parametrize(
    "idle",
    [
        {"function": "_worker", "module": "concurrent.futures.thread", "origin": "stdlib"},
        {"function": "Condition.wait", "module": "threading", "origin": "stdlib", "is_daemon": True},
        {"function": "beat", "syscall": Syscall(name="sleep", timed=True, remaining_s=9), "is_daemon": True},
    ],
    ids=["pool worker", "consumer", "heartbeat"],
)
def test_idle_threads_never_change_the_cause(idle):
    for seed in SEEDS:
        chance = random.Random(seed)
        _, snapshot = random_lock_job(chance)
        threads = [
            *snapshot.processes[0].threads,
            *(thread_of(100 + index, **idle) for index in range(chance.randint(1, 20))),
        ]
        chance.shuffle(threads)
        crowded = replace(snapshot, processes=(replace(snapshot.processes[0], threads=tuple(threads)),))

        before, after = diagnose(snapshot).findings[0], diagnose(crowded).findings[0]

        assert (after.id, after.threads, after.location) == (before.id, before.threads, before.location), seed

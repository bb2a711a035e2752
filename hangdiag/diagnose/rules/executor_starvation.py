from hangdiag.diagnose import patterns
from hangdiag.diagnose.chains import Chain
from hangdiag.diagnose.naming import plural
from hangdiag.diagnose.rule import Level, Match, rule
from hangdiag.diagnose.waits.pools import EXECUTOR_WORKER, POOL_WORKER
from hangdiag.model import Kind


@rule(
    id="executor-starvation",
    group="Queues and pools",
    level=Level.KNOWN_BUG,
    title="Every worker of a pool waits for work that is queued behind it",
    why="""
        A task that waits for another task of the same pool keeps its worker meanwhile. Once all workers do so, the
        tasks that they wait for have nobody to run them.
    """,
    fix="Submit the inner tasks to a second pool, or run them directly. More workers only move the limit.",
)
def executor_starvation(chain: Chain) -> Match | None:
    workers = [link for link in chain.cycle if patterns.has(link.thread.python, f"{EXECUTOR_WORKER}|{POOL_WORKER}")]
    link = next((each for each in workers if each.fact("queued") or each.kind is Kind.POOL_RESULT), None)
    if link is None:
        return _queued_behind(chain)
    size = int(link.fact("pool_size") or link.fact("size") or 1)
    waiting = (
        f"All {size} workers of a pool wait"
        if size > 2
        else "Both workers of a pool wait"
        if size > 1
        else "A pool's only worker waits"
    )
    return Match(
        summary=f"{waiting} in {link.where} for tasks that are queued behind them in the same pool.",
        blame=link,
        fix=f"Submit the tasks awaited at {link.where} to a second pool, or run them directly. More workers only "
        "move the limit.",
    )


def _queued_behind(chain: Chain) -> Match | None:
    """The workers wait for a signal, not a future, and the pool has work that cannot start."""
    link, scene = chain.root, chain.scene
    queue = scene.local(link.thread, EXECUTOR_WORKER, "work_queue")
    signalled = link.kind in (Kind.EVENT, Kind.BARRIER, Kind.CONDITION, Kind.QUEUE_ITEM, Kind.QUEUE_SPACE)
    if not (signalled and link.is_abandoned and (queued := queue.items("futures"))):
        return None
    return Match(
        summary=f"The pool's workers wait in {link.where} for {link.what}, while {plural(len(queued), 'task')} that "
        "may end the wait cannot start.",
        blame=link,
        fix="Give the pool a worker for every task that must run at the same time, or use threads of their own.",
        level=Level.MECHANISM,
    )

from hangdiag.diagnose import patterns
from hangdiag.diagnose.chains import Chain
from hangdiag.diagnose.clues import deaths, how_it_died
from hangdiag.diagnose.rule import Level, Match, rule
from hangdiag.model import Kind


@rule(
    id="pool-worker-died",
    group="Queues and pools",
    level=Level.MECHANISM,
    title="A pool worker died, and its task is awaited for ever",
    why="""
        `multiprocessing.Pool` silently replaces a worker that is killed or crashes, but the task that it was running
        is lost, so the call never has all its results.
    """,
    fix="""
        Find out why the worker dies; SIGKILL usually means that memory ran out. `ProcessPoolExecutor` raises
        `BrokenProcessPool` in place of hanging.
    """,
)
def pool_worker_died(chain: Chain) -> Match | None:
    link = chain.last(Kind.POOL_RESULT)
    if link is None or link is not chain.root:
        return _joining(chain)
    died = deaths(chain.scene, link.process)
    if chain.scene.is_text and not link.fact("idle"):
        return None
    opening = f"{link.who} waits in {link.where} for a pool result that nobody is working on"
    if died:
        hint = (
            " SIGKILL usually means that memory ran out: use fewer workers or smaller tasks."
            if died[0].signal == "SIGKILL"
            else ""
        )
        fix = (
            f"Find out why the worker died.{hint} `concurrent.futures.ProcessPoolExecutor` raises an error in "
            "place of hanging."
        )
        return Match(summary=f"{opening}: worker {how_it_died(died[0])}, and its task was lost.", blame=link, fix=fix)
    if link.fact("replaced"):
        return Match(summary=f"{opening}: a worker died and was replaced, and its task was lost.", blame=link)
    return Match(
        summary=f"{opening}: all workers are idle, so one has probably died with its task.",
        blame=link,
        level=Level.SYMPTOM,
    )


def _joining(chain: Chain) -> Match | None:
    """`Pool.join()` and `terminate()` also wait for the lost task, or for a queue lock that the worker took with it."""
    link = next(
        (
            link
            for link in chain.links
            if patterns.has(link.thread.python, "multiprocess*.pool.join|multiprocess*.pool._terminate_pool")
        ),
        None,
    )
    died = deaths(chain.scene, link.process) if link else []
    if link is None or not died or not (chain.root.is_abandoned or (chain.root.is_idle)):
        return None
    return Match(
        summary=f"{link.who} cannot shut its pool down in {link.where}: worker {how_it_died(died[0])}.",
        blame=link,
        ends_at=link,
    )

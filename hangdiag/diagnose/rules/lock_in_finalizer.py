from hangdiag.diagnose.graph.chains import Chain
from hangdiag.diagnose.index import patterns
from hangdiag.diagnose.index.naming import place
from hangdiag.diagnose.matching.evidence import held_at, reentry
from hangdiag.diagnose.matching.rule import Level, Match, Rule
from hangdiag.libraries import ROLES
from hangdiag.model import Kind


@Rule(
    id="lock-in-finalizer",
    family="lock-deadlock",
    group="Locks",
    level=Level.KNOWN_BUG,
    title="A finalizer takes a lock that the interrupted code holds",
    why="""
        The garbage collector can run `__del__` or a weak reference's callback at almost any allocation, on whichever
        thread is running. If that thread holds a plain lock that the finalizer takes, it waits for itself.
    """,
    fix="""
        Close the object explicitly so that its finalizer has nothing to do, make the lock a `threading.RLock`, or
        have the finalizer only put the work on a `queue.SimpleQueue`.
    """,
)
def lock_in_finalizer(chain: Chain) -> Match | None:
    link = chain.root
    if len(chain.cycle) != 1 or link.kind is not Kind.LOCK:
        return None
    frames, held = link.thread.python or (), held_at(link, link.key)
    finalizer = patterns.first(frames[: held[0].frame] if held else frames, ROLES.finalizer)
    if finalizer is None:
        return None
    owner = finalizer.function.rpartition(".")[0] or "object"
    library = (finalizer.module or "").partition(".")[0] if finalizer.origin == "library" else None
    upgrade = f" The lock is inside {library}: see whether a newer release has made it re-entrant." if library else ""
    return Match(
        summary=f"The finalizer {place(finalizer)} ran in {link.who} while a lock was held: {reentry(link)}.",
        blame=link,
        fix=f"Close each {owner} explicitly, so that its finalizer has nothing left to "
        f"do.{upgrade or ' Or make the lock a `threading.RLock()`.'}",
    )

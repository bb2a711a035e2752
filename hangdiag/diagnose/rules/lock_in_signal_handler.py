from hangdiag.diagnose.graph.chains import Chain
from hangdiag.diagnose.index.naming import place
from hangdiag.diagnose.matching.evidence import held_at, reentry
from hangdiag.diagnose.matching.rule import Level, Match, Rule
from hangdiag.model import Kind


@Rule(
    id="lock-in-signal-handler",
    family="lock-deadlock",
    group="Locks",
    level=Level.KNOWN_BUG,
    title="A signal handler takes a lock that the interrupted code holds",
    why="""
        Python runs a signal handler on the main thread, between any two instructions. If the code that it interrupts
        holds a plain lock, such as the one in a `Queue` or an `Event`, a handler that takes it waits for itself.
    """,
    fix="""
        In the handler only set a plain variable, or put on a `queue.SimpleQueue`, and do the work in the main loop.
    """,
)
def lock_in_signal_handler(chain: Chain) -> Match | None:
    link = chain.root
    if len(chain.cycle) != 1 or link.kind is not Kind.LOCK or not link.thread.is_main:
        return None
    frames, held = link.thread.python or (), held_at(link, link.key)
    handler = next((each for each in frames[: held[0].frame if held else None] if "signal" in each.values), None)
    if handler is None:
        return None
    return Match(
        summary=f"The {handler.values['signal']} handler {place(handler)} interrupted code that holds a lock: "
        f"{reentry(link)}.",
        blame=link,
        frame=handler,
        fix=f"In {handler.name} only set a plain variable or put on a `queue.SimpleQueue`, and do the work in "
        "the main loop.",
    )

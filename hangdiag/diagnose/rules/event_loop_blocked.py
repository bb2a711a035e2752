from hangdiag.diagnose.graph.chains import Chain, Link
from hangdiag.diagnose.index import patterns
from hangdiag.diagnose.matching.rule import Level, Match, Rule
from hangdiag.diagnose.waits.asyncio import is_blocking_loop
from hangdiag.model import Kind

_SIGNALLED = (Kind.FUTURE, Kind.EVENT, Kind.QUEUE_ITEM, Kind.QUEUE_SPACE, Kind.CONDITION, Kind.THREAD_EXIT)


@Rule(
    id="event-loop-blocked",
    group="asyncio",
    level=Level.MECHANISM,
    title="A blocking call holds up the event loop",
    why="""
        While a coroutine or callback blocks, its event loop runs nothing else. If what it waits for needs that loop,
        the wait never ends.
    """,
    fix="Await the asynchronous form of the call, or move it to a thread with `await asyncio.to_thread(...)`.",
)
def event_loop_blocked(chain: Chain) -> Match | None:
    link = next(
        (link for link in reversed(chain.links) if link.wait and is_blocking_loop(chain.index, link.thread)), None
    )
    if link is None or link.kind in (Kind.STOPPED, Kind.GIL, Kind.DEVICE, Kind.DISK):
        return None
    # A notebook runs each cell inside its kernel's loop, and cells may block.
    if not chain.index.is_repeated and patterns.has(link.thread.python, "IPython.*.run_code"):
        return None
    if (level := _level(chain, link)) is None:
        return None
    return Match(
        summary=f"{link.where} blocks the event loop's own thread while it {link.doing}, so no task can run.",
        blame=link,
        fix=f"Do not block at {link.where}: make the function `async` and await the result, or call it through "
        "`await asyncio.to_thread(...)`.",
        level=level,
    )


def _level(chain: Chain, link: Link) -> Level | None:
    if link in chain.cycle and any(each.thread.task or each.kind in (Kind.FUTURE, Kind.SOCKET) for each in chain.cycle):
        return Level.KNOWN_BUG  # What it waits for needs the loop.
    if link.kind in _SIGNALLED and (link is chain.root or chain.root.kind is Kind.FUTURE):
        return Level.MECHANISM
    if any(message.kind == "loop-blocked" for message in chain.index.snapshot.messages):
        return Level.MECHANISM
    # Any other wait is stuck for a reason of its own.
    return Level.CONTEXT if link is chain.root and link.kind in (Kind.TIMER, Kind.UNKNOWN) else None

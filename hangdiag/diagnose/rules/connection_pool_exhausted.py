from hangdiag.diagnose.graph.chains import Chain
from hangdiag.diagnose.matching.rule import Level, Match, Rule
from hangdiag.model import Kind


@Rule(
    id="connection-pool-exhausted",
    family="queue-wait",
    group="Queues and pools",
    level=Level.MECHANISM,
    title="Every connection of a pool is taken, and none comes back",
    why="""
        A blocking pool hands out a fixed number of connections. One that is never closed or read to its end does not
        return, and neither does one whose user is itself waiting for a second connection.
    """,
    fix="""
        Use each response, session or connection in a `with` block, also on error paths, and give the pool a timeout.
    """,
)
def connection_pool_exhausted(chain: Chain) -> Match | None:
    link = chain.last(Kind.CONNECTION)
    if link is None or (link is not chain.root and chain.root.kind is not Kind.TIMER and not chain.cycle):
        return None
    size = link.facts.size
    taken = f"all {size} are" if size else "all are"
    opening = f"{link.who} waits in {link.where} for {link.what}: {taken} checked out"
    ends_at = None if chain.cycle else link
    if link.is_abandoned and (waiters := int(link.facts.waiters or 1)) > 1:
        return Match(
            summary=f"{opening}, and all {waiters} users of the pool are waiting for one.",
            blame=link,
            fix=f"If the callers of {link.where} already have a connection, pass it down in place of taking a second. "
            "Otherwise one is never returned: use each in a `with` block.",
        )
    return Match(
        summary=opening + (", and nothing is using one." if link.is_abandoned else "."),
        blame=link,
        ends_at=ends_at,
        fix=f"Return every connection taken through {link.where}, on error paths too, by using it in a `with` block.",
    )

from hangdiag.diagnose.graph.chains import Chain
from hangdiag.diagnose.matching.rule import Level, Match, Rule
from hangdiag.model import Kind


@Rule(
    id="blocked",
    group="Other",
    level=Level.FALLBACK,
    title="It waits here, for no reason that hangdiag knows",
    why="No known kind of hang fits. The report shows where the job waits, and for what, as far as that could be seen.",
    fix="Find out what should end the wait and why it has not, and give the wait a timeout.",
)
def blocked(chain: Chain) -> Match | None:
    link = chain.last_active
    at = f" at {link.where}" if link.thread.python or link.thread.native else ""
    if link.kind is Kind.TIMER:
        fix = f"If the sleep{at} is meant, raise `--stall` above it. Otherwise shorten it, or wait on an event."
    else:
        fix = f"Find out what should end the wait{at} and why it has not, and give the wait a timeout."
    return Match(summary=f"{link.who} {link.doing}{at}.", blame=link, fix=fix)

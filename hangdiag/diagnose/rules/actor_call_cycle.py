from hangdiag.diagnose.graph.chains import Chain
from hangdiag.diagnose.matching.rule import Level, Match, Rule


@Rule(
    id="actor-call-cycle",
    family="executor-starvation",
    group="Queues and pools",
    level=Level.MECHANISM,
    title="Ray actors wait for each other's results",
    why="""
        An actor runs one call at a time. While it blocks in `ray.get`, calls to it are queued, so a call that leads
        back to it is never started.
    """,
    fix="""
        Return the `ObjectRef` and let the caller wait for it, pass the value as an argument in place of calling back,
        or make the actor async and `await` the call.
    """,
)
def actor_call_cycle(chain: Chain) -> Match | None:
    links = [link for link in chain.cycle if link.thread.remote_calls]
    queued = [link for link in links if any(call.state == "queued" for call in link.thread.remote_calls)]
    if not queued:
        return None
    steps = "; ".join(link.waits for link in links[:3])
    busy = chain.after(queued[-1]) or queued[-1]
    return Match(summary=f"{steps}, which is queued behind the call that {busy.who} is in.", blame=queued[-1])

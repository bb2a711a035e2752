from hangdiag.diagnose.graph.chains import Chain
from hangdiag.diagnose.matching.late_ranks import rank_table, waiter_of
from hangdiag.diagnose.matching.rule import Level, Match, Rule


@Rule(
    id="send-recv-cycle",
    family="collective-mismatch",
    group="Training",
    level=Level.MECHANISM,
    title="Ranks wait for each other in send and receive",
    why="""
        A blocking receive needs the other rank's send, and a blocking send of more than a small buffer needs its
        receive. When every rank in a ring starts with the same one, none gets to the other.
    """,
    fix="""
        Let even ranks send first and odd ranks receive first, or start both without blocking and then wait
        (`batch_isend_irecv` in PyTorch, `Sendrecv` in MPI). Check that the tags match.
    """,
)
def send_recv_cycle(chain: Chain) -> Match | None:
    waiters = [waiter for link in chain.cycle if (waiter := waiter_of(link))]
    if not waiters or any(waiter.call.stage not in ("send", "recv") for waiter in waiters):
        return None
    more = f"; and so on round {len(waiters):,} ranks" if len(waiters) > 3 else ""
    return Match(
        summary=f"{'; '.join(waiter.waits for waiter in waiters[: 2 if more else 3])}{more}.",
        blame=waiters[0].link,
        ranks=rank_table(chain, waiters[0].job, [waiter.link.process for waiter in waiters]),
    )

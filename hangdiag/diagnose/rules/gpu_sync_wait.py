from hangdiag.diagnose.graph.chains import Chain
from hangdiag.diagnose.matching.rule import Level, Match, Rule
from hangdiag.model import Kind


@Rule(
    id="gpu-sync-wait",
    group="Training",
    level=Level.MECHANISM,
    title="The CPU waits for GPU work that has not finished",
    why="""
        GPU work is queued and runs later, so the line that waits is only the first to need a result. What does not
        finish was queued earlier: a kernel that never ends, or a collective that another rank has not joined. CUDA
        waits by spinning, so full CPU here is no sign of progress. It may also be only a long kernel.
    """,
    fix="""
        Run with `CUDA_LAUNCH_BLOCKING=1` so that the job stops at the operation that does not finish. In a job with
        several ranks, check that all of them make the same collective calls. Look for Xid errors in `dmesg`.
    """,
)
def gpu_sync_wait(chain: Chain) -> Match | None:
    link = chain.last(Kind.DEVICE)
    return Match(summary=f"{link.waits}.", blame=link) if link else None

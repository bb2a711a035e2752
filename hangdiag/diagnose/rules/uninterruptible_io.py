from hangdiag.diagnose.graph.chains import Chain
from hangdiag.diagnose.matching.rule import Level, Match, Rule
from hangdiag.model import Kind


@Rule(
    id="uninterruptible-io",
    group="I/O",
    level=Level.MECHANISM,
    title="A thread is stuck inside the kernel (state D)",
    why="""
        The kernel is waiting for a disk, a network file system, a FUSE daemon or a driver. Until that answers, signals
        and Python's timeouts have no effect.
    """,
    fix="Look in `dmesg` for I/O, NFS or driver errors, and check that the mount or device that it uses responds.",
)
def uninterruptible_io(chain: Chain) -> Match | None:
    link = chain.last(Kind.DISK)
    if link is None:
        return None
    evidence = [f"In the kernel: {' < '.join(link.thread.kernel[:5])}."] if link.thread.kernel else []
    if link.facts.vfork:
        child = chain.after(link)
        return Match(
            summary=f"{link.who} is suspended in {link.where} until its new child starts the program"
            + (f", but the child {child.doing}." if child else "."),
            blame=link,
            fix="A spawned child must not block before it starts the program: open its files in the parent and "
            "pass the descriptors.",
        )
    return Match(summary=f"{link.waits}.", blame=link, evidence=evidence)

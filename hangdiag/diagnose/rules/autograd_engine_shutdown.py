from hangdiag.diagnose.graph.chains import Chain, Link
from hangdiag.diagnose.index import patterns
from hangdiag.diagnose.matching.rule import Level, Match, Rule

_STOPPING = "torch::autograd::Engine::stop|torch::autograd::*Engine::~*Engine"


@Rule(
    id="autograd-engine-shutdown",
    group="Known bugs",
    level=Level.KNOWN_BUG,
    title="At exit, PyTorch's autograd engine waits for its worker threads",
    why="""
        After Python has finalised, the engine's destructor tells its device threads to stop, and waits for them. A
        worker that is still in a backward pass does not stop, and a forked child does not have the workers at all.
        From torch 1.9 the wait is capped by `TORCH_AUTOGRAD_SHUTDOWN_WAIT_LIMIT`, 10 s by default.
    """,
    fix="""
        Join every thread that calls `backward()` before exit, and fix whatever blocks in a custom
        `Function.backward` or hook. `TORCH_AUTOGRAD_SHUTDOWN_WAIT_LIMIT=0` skips the wait. On torch 1.8 or older,
        upgrade.
    """,
    links=("https://github.com/pytorch/pytorch/pull/21438", "https://github.com/pytorch/pytorch/pull/53170"),
)
def autograd_engine_shutdown(chain: Chain) -> Match | None:
    link = next((link for link in chain.links if _is_stopping(link)), None)
    if link is None:
        return None
    workers = [each for each in link.process.threads if patterns.has(each.native, "*Engine::thread_main")]
    in_backward = [each for each in workers if patterns.has(each.native, "*Engine::evaluate_function")]
    if link.process.forked_without_exec and not workers:
        return Match(
            summary=f"{link.who} has finished, but waits at exit for autograd threads that stayed in its parent.",
            blame=link,
            fix="End the forked child with `os._exit()`, or start it with the `spawn` method. "
            "`TORCH_AUTOGRAD_SHUTDOWN_WAIT_LIMIT=0` skips the wait.",
            ends_at=link,
        )
    worker = "a worker that is still in a backward pass" if in_backward else "its worker threads"
    stacks = [
        " < ".join([each.function for each in thread.native or () if each.origin == "library"][:4])
        for thread in in_backward
    ]
    return Match(
        summary=f"The program has finished, but the autograd engine in {link.who} waits at exit for {worker}.",
        blame=link,
        also=[each.id for each in in_backward],
        evidence=[f"The worker is in {stack}." for stack in stacks[:2] if stack],
        ends_at=link,
    )


def _is_stopping(link: Link) -> bool:
    """A dump may be cut before the engine's own frame. Destroying a queue's condition waits for the workers on it."""
    native = link.thread.native
    in_queue = patterns.has(native, "*pthread_cond_destroy*", "torch::autograd::*::~ReadyQueue")
    return (in_queue and link.index.may_be_cut) or patterns.has(native, _STOPPING)

from hangdiag.diagnose.chains import Chain
from hangdiag.diagnose.naming import duration, place
from hangdiag.diagnose.rule import Level, Match, rule
from hangdiag.diagnose.scene import is_moving, loop_frame


@rule(
    id="busy-loop",
    group="Other",
    level=Level.SYMPTOM,
    title="A thread spins without getting anywhere",
    why="""
        The thread uses a full core, but comes back to the same lines with the same values. Its loop's condition
        cannot become false, or it spins on something that another thread should change.
    """,
    fix="Check that every path through the loop changes what its condition tests, and put a limit on its rounds.",
)
def busy_loop(chain: Chain) -> Match | None:
    link = chain.root
    activity, loop = link.thread.activity, loop_frame(link.thread)
    if chain.scene.is_text and link.wait is None and link.thread.holds_gil and not link.thread.kernel:
        summary = f"{link.who} is running Python code at {link.where}, not waiting: an endless loop, or only slow."
        return Match(summary=summary, blame=link, fix=f"Check that the loop round {link.where} can end.")
    if link.wait or not activity or not activity.is_busy:
        return None
    spent = f"{activity.cpu_share:.0%} of a core"
    if activity.same_instruction and not (
        loop and loop is (link.thread.python or [None])[0] and not is_moving(link.thread)
    ):
        return Match(
            summary=f"{link.who} has been inside one native call at {link.where} for at least "
            f"{duration(activity.window_s)}, using {spent}. It may only be slow.",
            blame=link,
            fix=f"Try the call at {link.where} on a smaller input to see how its time grows.",
        )
    at = place(loop) if loop else link.where
    if is_moving(link.thread):
        return Match(
            summary=f"{link.who} was still going round the loop in {at}, using {spent}. Its values change, so it "
            "may only be slow.",
            blame=link,
            frame=loop,
            fix=f"Check that the loop in {at} can end. If it can, allow more time.",
        )
    return Match(
        summary=f"{link.who} goes round the loop in {at} with the same values, using {spent}.",
        blame=link,
        frame=loop,
        fix=f"Check that every path through the loop in {at} changes what its condition tests.",
    )

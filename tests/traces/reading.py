"""Text into a Snapshot, without files or a command line."""

import io
import textwrap
from pathlib import Path

from hangdiag.traces.assembly.assemble import assemble
from hangdiag.traces.limits import Budget
from hangdiag.traces.text import read_dumps

FIXTURES = Path(__file__).parent / "fixtures"
RECORDED = sorted(str(path.relative_to(FIXTURES).with_suffix("")) for path in FIXTURES.glob("*/*.txt"))


def recorded(name):
    return (FIXTURES / f"{name}.txt").read_text(encoding="utf-8")


def read(text):
    return assemble(read_dumps(io.StringIO(text, newline=None), "input", Budget()))


def read_written(text):
    """For text that is written in a test, and indented there."""
    return read(textwrap.dedent(text))


def threads(snapshot):
    return [thread for process in snapshot.processes for thread in process.threads]


def names(frames):
    return [frame.function for frame in frames or ()]


def stacks(snapshot):
    """What must not depend on how the text was copied."""
    return sorted(
        [
            (
                thread.name or "",
                str(thread.is_main),
                thread.raised or "",
                [(frame.function, frame.module or "", frame.line or 0) for frame in thread.python or ()],
                names(thread.native),
            )
            for thread in process.threads
        ]
        for process in snapshot.processes
    )

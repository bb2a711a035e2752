"""Fuzz the readers of `hangdiag analyze`, and the diagnosis of what they read, with atheris.

    pip install atheris
    python scripts/fuzz_traces.py [-max_total_time=600] [other libFuzzer options]

It starts from the recorded fixtures. An exception, or an input that takes over 10 s, ends it with that input saved.
"""

import io
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["hangdiag"]):
    from hangdiag.diagnose import diagnose
    from hangdiag.report.stored import encode, load_snapshot
    from hangdiag.traces.assembly.assemble import assemble
    from hangdiag.traces.limits import BadInput, Budget
    from hangdiag.traces.text import read_dumps

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "traces" / "fixtures"


def analyze(data: bytes) -> None:
    text = io.StringIO(data.decode(errors="replace"), newline=None)
    try:
        snapshot = assemble(read_dumps(text, "input", Budget()))
    except BadInput:
        return
    if snapshot is None:
        return
    ids = [thread.id for process in snapshot.processes for thread in process.threads]
    assert len(ids) == len(set(ids)), "two threads share an id"
    assert load_snapshot(encode(diagnose(snapshot))) == snapshot, "report.json does not give the snapshot back"


def main() -> None:
    with tempfile.TemporaryDirectory() as corpus:
        defaults = ["-max_total_time=600", "-max_len=4000", "-timeout=10"]
        atheris.Setup([sys.argv[0], *defaults, *sys.argv[1:], corpus, str(FIXTURES)], analyze)
        atheris.Fuzz()


if __name__ == "__main__":
    main()

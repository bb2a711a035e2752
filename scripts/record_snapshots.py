"""Record the labelled programs' snapshots in tests/recorded, and write the report that each gives now.

python scripts/record_snapshots.py             write the reports again, after a change of rules or wording
python scripts/record_snapshots.py NAME...     run these programs again first; "all" runs every one
"""

import gzip
import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from hangdiag.diagnose import diagnose
from tests.rules.cases import HANGS, HEALTHY, Case, Hang
from tests.rules.replay import RECORDED, pinned_text, recorded
from tests.support import ROOT, run_under_hangdiag


def record(case: Case) -> None:
    limits = ["--stall", case.stall_s, "--timeout", 100] if isinstance(case, Hang) else ["--stall", 2, "--timeout", 4]
    command = case.command()
    with tempfile.TemporaryDirectory() as folder:
        report = run_under_hangdiag(command, folder, *limits, "--on-stall", "kill").report
    assert report, f"{case.name} left no report"
    text = json.dumps({"schema_version": report["schema_version"], "snapshot": report["snapshot"]})
    # Nothing of the machine that made the recording is kept.
    python = Path(command[len(case.behind.split())])
    places = {
        folder: "/tmp/job",
        sys.prefix: "/opt/venv",
        str(ROOT): "/src/hangdiag",
        str(python.resolve().parent.parent): "/usr/local",
        str(python.parent): "/usr/local/bin",
        str(Path.home()): "/home/user",
        f'"{os.uname().nodename}/': '"host/',
        f'"{os.uname().nodename}"': '"host"',
    }
    for place, stand_in in places.items():
        text = text.replace(place, stand_in)
    (RECORDED / f"{case.name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


def main(names: list[str]) -> None:
    cases = {case.name: case for case in (*HANGS, *HEALTHY)}
    if unknown := set(names) - {*cases, "all"}:
        sys.exit(f"tests/rules/cases.py has no {', '.join(sorted(unknown))}")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(record, cases.values() if "all" in names else map(cases.get, names)))
    for name in cases:
        (RECORDED / f"{name}.txt").write_text(pinned_text(diagnose(recorded(name))))


if __name__ == "__main__":
    main(sys.argv[1:])

"""Run CPython's own concurrency tests alone and under hangdiag, and check that they end the same way.

    python scripts/check_cpython_tests.py [PYTHON]

They block, fork and kill on purpose, so they show whether a healthy job can be harmed. PYTHON needs its `test` package.
"""

import re
import subprocess
import sys
import tempfile

MODULES = ("test_threading", "test_subprocess", "test_queue", "test_concurrent_futures")
WATCHED = [sys.executable, "-m", "hangdiag", "run", "--stall", "5", "--"]


def ending(command: list[str]) -> tuple[tuple[int, list[str]], int]:
    """The status and the totals, then how many stalls were reported."""
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    totals = re.findall(r"^(?:Total tests|Result|Tests result): .*", result.stdout, re.MULTILINE)
    return (result.returncode, totals), len(re.findall(r"^hangdiag: [A-Z]", result.stderr, re.MULTILINE))


if __name__ == "__main__":
    differing = 0
    for module in MODULES:
        command = [sys.argv[1] if sys.argv[1:] else sys.executable, "-m", "test", module]
        (alone, _), (watched, reports) = ending(command), ending([*WATCHED, *command])
        differing += alone != watched or not alone[1]  # With no totals, the module did not run.
        print(f"{module}: alone {alone}; watched {'the same' if alone == watched else watched}; {reports} reports")
    sys.exit(differing)

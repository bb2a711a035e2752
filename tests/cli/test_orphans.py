"""A job that waits for its orphan to get a parent other than hangdiag."""

import sys

from tests.support import run_under_hangdiag, write_program

WAITS_TO_BE_ORPHANED = """
import os, subprocess, sys

# Not `!= 1`, since the tests may run below another subreaper.
writer = f"import os, time\\nwhile os.getppid() in ({os.getppid()}, %d): time.sleep(0.2)\\nprint('flushed')"
launcher = f"import os, subprocess, sys; subprocess.Popen([sys.executable, '-c', {writer!r} % os.getpid()])"
print(subprocess.run([sys.executable, "-c", launcher], stdout=subprocess.PIPE, text=True).stdout, end="")
"""


def test_the_report_names_the_switch(diagnose_live):
    outcome = diagnose_live(WAITS_TO_BE_ORPHANED)

    assert outcome.status == 124
    assert "--no-adopt-orphans" in outcome.cause["evidence"][0]
    assert "--no-adopt-orphans" in outcome.stderr


def test_with_the_switch_off_it_finishes(tmp_path):
    program = write_program(tmp_path, WAITS_TO_BE_ORPHANED)

    outcome = run_under_hangdiag([sys.executable, program], tmp_path, "--no-adopt-orphans")

    assert (outcome.status, outcome.stdout, outcome.stderr) == (0, "flushed\n", "")

"""When hangdiag or its surroundings fail, the job, the diagnosis and the status survive."""

import os
import resource
import subprocess

import pytest

from tests.cli.jobs import DEADLOCK, WAITS_FOR_RELEASE, patched, release, supervised
from tests.support import wait_until

HUNG = DEADLOCK + "deadlock()"
MONITOR = "import time; from hangdiag.watch.stall_detector import StallDetector\n"


def test_an_unwritable_folder_hides_neither_diagnosis_nor_status(tmp_path):
    with supervised(tmp_path, HUNG, "--report-dir", "program.py/report") as job:
        assert job.wait() == 124

    assert "lock-deadlock" in job.stderr
    assert job.stderr.count("cannot write the report to program.py/report") == 1
    assert "Traceback" not in job.stderr


def test_a_full_disk_leaves_no_half_report(tmp_path):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    with supervised(tmp_path, HUNG, stderr=subprocess.PIPE, text=True, preexec_fn=fill_disk) as job:
        stderr = job.supervisor.stderr.read()
        assert job.wait() == 124

    assert "lock-deadlock" in stderr
    assert "cannot write the report" in stderr
    assert os.listdir(tmp_path / "hangdiag-report") == []


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["closed", "no reader", "full"])
def test_a_broken_stderr_loses_neither_files_nor_status(tmp_path, fault):
    def break_stderr():
        if fault == "closed":
            os.close(2)
        else:
            os.dup2(os.open("/dev/full", os.O_WRONLY) if fault == "full" else os.pipe()[1], 2)

    with supervised(tmp_path, HUNG, preexec_fn=break_stderr) as job:
        assert job.wait() == 124
        assert job.report["verdict"] == "stuck"
        assert not job.survivors


@pytest.mark.slow
def test_a_stderr_that_nobody_reads_does_not_hold_up_the_end(tmp_path):
    source = "import os; open('ready', 'w'); os.write(2, bytes(10**6))"
    front = patched("from hangdiag.watch import watch_thread; watch_thread.CAPTURE_PATIENCE_S = 5")
    with supervised(tmp_path, source, "--timeout", 1, "--native", "none", front=front, stderr=subprocess.PIPE) as job:
        assert job.wait() == 124
        assert not job.survivors


def test_an_internal_error_while_watching_never_ends_the_job(tmp_path):
    front = patched(MONITOR + "StallDetector.poll = lambda self: 1 / 0")
    with supervised(tmp_path, WAITS_FOR_RELEASE, "--stall", 0.1, "--on-stall", "kill", front=front) as job:
        wait_until(lambda: "internal error (ZeroDivisionError" in job.stderr, "the error")
        release(tmp_path)

        assert job.wait() == 0
        assert len(job.stderr.splitlines()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["1 / 0", "time.sleep(1000)"])
def test_the_deadline_holds_when_the_capture_fails_or_hangs(tmp_path, fault):
    impatient = "from hangdiag.watch import watch_thread; watch_thread.CAPTURE_PATIENCE_S = 2"
    front = patched(f"{MONITOR}StallDetector.snapshot = lambda *_: {fault}\n{impatient}")
    with supervised(tmp_path, WAITS_FOR_RELEASE, "--timeout", 1, front=front) as job:
        assert job.wait() == 124
        assert not job.survivors
        assert "no report" in job.stderr


def test_a_collector_that_crashes_leaves_a_gap(tmp_path):
    front = patched("import hangdiag.capture.native as native; native.add_native_stacks = lambda *_, **__: 1 / 0")
    with supervised(tmp_path, HUNG, "--native-all", front=front) as job:
        assert job.wait() == 124

    assert job.report["findings"][0]["id"] == "lock-deadlock"
    assert "ZeroDivisionError" in str(job.report["snapshot"]["gaps"])


@pytest.mark.slow
def test_a_diagnosis_that_crashes_still_leaves_the_stacks(tmp_path):
    front = patched("from hangdiag.watch import investigation; investigation.diagnose = lambda *_: 1 / 0")
    with supervised(tmp_path, HUNG, "--timeout", 3, front=front) as job:
        assert job.wait() == 124

    assert (job.report["trigger"], job.report["verdict"]) == ("timeout", "unknown")
    assert "ZeroDivisionError" in job.report["notes"][0]
    assert "backwards" in str(job.report["snapshot"]["processes"])

"""Signals to a hangdiag that has no terminal."""

import os
import signal

import pytest

from tests.cli.jobs import DEADLOCK, WAITS_FOR_RELEASE, patched, release, supervised
from tests.support import wait_until

WITNESS = """
import os, signal, threading

def witness():
    number = signal.sigwait(signals)
    print(number.name, os.path.exists("hangdiag-report/report.json"), flush=True)
    os._exit(3)

signals = [signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR2]
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
threading.Thread(target=witness).start()
"""
WITNESSED_DEADLOCK = WITNESS + DEADLOCK + "deadlock()"
PATIENT = ("--stall", "1h", "--on-stall", "report")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_the_report_is_on_disk_before_the_signal_is_passed_on(tmp_path, number):
    with supervised(tmp_path, WITNESSED_DEADLOCK, *PATIENT) as job:
        job.supervisor.send_signal(number)

        assert job.wait() == 3
        assert job.stdout == f"{number.name} True\n"
        assert job.report["trigger"] == "signal"


def test_a_signal_to_the_whole_group_leaves_the_evidence_alive(tmp_path):
    """As GNU timeout sends it: to its child, then to the group."""
    with supervised(tmp_path, WAITS_FOR_RELEASE, *PATIENT) as job:
        job.supervisor.terminate()
        os.killpg(job.supervisor.pid, signal.SIGTERM)

        assert job.wait() == -signal.SIGTERM
        assert job.report["snapshot"]["processes"][0]["threads"][0]["python"]
        assert len(list(tmp_path.glob("hangdiag-report/*.json"))) == 1


def test_a_cancel_does_not_wait_for_a_collector_that_hangs(tmp_path):
    front = patched(
        "import time, hangdiag.capture.native as n; n.add_native_stacks = lambda *_, **__: time.sleep(1000)"
    )
    with supervised(tmp_path, WAITS_FOR_RELEASE, *PATIENT, "--native-all", front=front) as job:
        job.supervisor.terminate()

        assert job.wait() == -signal.SIGTERM
        assert job.report["trigger"] == "signal"
        assert (tmp_path / "hangdiag-report" / "report.html").exists()


def test_a_stopped_job_acts_on_the_signal(tmp_path):
    with supervised(tmp_path, WAITS_FOR_RELEASE, *PATIENT) as job:
        job.members[0].suspend()
        job.supervisor.terminate()

        assert job.wait() == -signal.SIGTERM


@pytest.mark.parametrize("number", [signal.SIGQUIT, signal.SIGUSR2])
def test_other_signals_are_passed_on_without_a_report(tmp_path, number):
    with supervised(tmp_path, WITNESS + WAITS_FOR_RELEASE, *PATIENT) as job:
        job.supervisor.send_signal(number)

        assert job.wait() == 3
        assert job.stdout == f"{number.name} False\n"


def test_under_nohup_a_hangup_does_nothing(tmp_path):
    with supervised(
        tmp_path, WAITS_FOR_RELEASE, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)
    ) as job:
        job.supervisor.send_signal(signal.SIGHUP)
        release(tmp_path)

        assert (job.wait(), job.stderr, job.report) == (0, "", None)


def test_sigusr1_asks_for_a_report_and_ends_nothing(tmp_path):
    with supervised(tmp_path, WAITS_FOR_RELEASE, "--stall", "1h", "--on-stall", "kill") as job:
        job.supervisor.send_signal(signal.SIGUSR1)
        wait_until(lambda: "report.html" in job.stderr, "the report")
        release(tmp_path)

        assert job.wait() == 0
        assert job.report["trigger"] == "signal"


@pytest.mark.parametrize("options", [[], ["--progress", "x"]], ids=["inherited", "relayed"])
def test_the_job_outlives_a_killed_hangdiag(tmp_path, options):
    with supervised(tmp_path, WAITS_FOR_RELEASE, *options) as job:
        job.supervisor.kill()
        job.wait()
        release(tmp_path)

        wait_until(lambda: not job.survivors, "the job to finish")
        assert job.stdout == "released\n"

"""A deeper source is one entry in a list. tests/distributed/test_ray.py shows the same for Ray."""

import json
import subprocess
import sys

from tests.cli.jobs import DEADLOCK, EXTRA_SOURCE, WAITS_FOR_RELEASE, gaps_from, patched, supervised
from tests.distributed.support import finish
from tests.support import DEADLINE_S, started, wait_until, write_program

FRONT = patched(EXTRA_SOURCE)


def test_an_added_source_runs_under_run(tmp_path):
    with supervised(tmp_path, DEADLOCK + "deadlock()", front=FRONT) as job:
        assert job.wait() == 124
        assert gaps_from("extra", job.report) == {str(job.supervisor.pid)}


def test_an_added_source_runs_under_attach(tmp_path):
    with started([sys.executable, write_program(tmp_path, WAITS_FOR_RELEASE)], cwd=tmp_path) as target:
        wait_until((tmp_path / "ready").exists, "the program to start")
        command = [*FRONT, "attach", "--json", str(target.pid)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=DEADLINE_S)

    assert len(gaps_from("extra", json.loads(done.stdout))) == 1


def test_an_added_source_runs_on_every_node(tmp_path):
    shared = tmp_path / "shared"
    run = [*FRONT, "run", "--report-dir", shared, "--stall", 2, "--on-stall", "kill", "--timeout", DEADLINE_S - 20]
    job = [sys.executable, write_program(tmp_path, DEADLOCK + "deadlock()")]

    outcome = finish([["env", f"RANK={rank}", "WORLD_SIZE=2", *run, "--", *job] for rank in (0, 1)], shared)

    assert len(gaps_from("extra", outcome.report)) == 2

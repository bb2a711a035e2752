"""torchrun on loopback: two agents, each under its own hangdiag, and one that restarts its worker."""

import os
import subprocess
import sys

import pytest

from tests.distributed.support import GLOO_JOBS, assert_late_lock, finish, need_module, private_network, watched
from tests.support import DEADLINE_S, HANGDIAG

pytestmark = pytest.mark.slow


@pytest.fixture
def two_agents(tmp_path):
    need_module("torch")

    def run(job, *options, env=None):
        shared = tmp_path / "shared"
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
        with private_network() as inside:
            agents = [
                [*inside, *watched(shared, *options), *torchrun, "--node-rank", n, GLOO_JOBS[1], job] for n in (0, 1)
            ]
            return finish(agents, shared, env=os.environ | (env or {}))

    return run


def test_the_culprit_is_under_the_other_agent(two_agents, keep):
    outcome = keep("torchrun-late_lock", two_agents("late_lock"))
    assert outcome.status == 124
    assert_late_lock(outcome)
    assert "all_reduce 2" in outcome.cause["summary"]


def test_a_slow_rank_is_left_alone(two_agents):
    outcome = two_agents("slow", "--on-stall", "kill", env={"SLOW_S": "7"})
    assert (outcome.status, outcome.report) == (0, None), outcome.stderr


def test_a_deadlock_that_a_restart_cures_is_not_ended(tmp_path):
    need_module("torch")
    (tmp_path / "job.py").write_text(
        "import os, threading\n"
        "lock = threading.Lock()\n"
        "with lock:\n"
        "    if os.environ['TORCHELASTIC_RESTART_COUNT'] == '0':\n"
        "        with lock:\n"
        "            pass\n"
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--max-restarts=1", "--no-python"]
    job = [*torchrun, "--master-addr=127.0.0.1", "--master-port=29500", "timeout", "8", sys.executable, "job.py"]
    with private_network() as inside:
        done = subprocess.run([*inside, *HANGDIAG, "run", "--", *job], cwd=tmp_path, timeout=DEADLINE_S)

    assert done.returncode == 0

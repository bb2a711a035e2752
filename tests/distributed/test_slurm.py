"""A real Slurm with two nodes, each with its own host name."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.distributed.support import (
    ADDRESS,
    GLOO_JOBS,
    assert_late_lock,
    finish,
    logged,
    need_module,
    private_network,
    watched,
)
from tests.support import need_program, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("slurm")]

_CONFIGURATION = """
ClusterName=test
SlurmctldHost=head({address})
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
ReturnToService=2
StateSaveLocation={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
NodeName=node1 NodeHostname=node1 NodeAddr={address} Port=17001 CPUs=1
NodeName=node2 NodeHostname=node2 NodeAddr={address} Port=17002 CPUs=1
PartitionName=all Nodes=node1,node2 Default=YES State=UP
"""


def on_host(name):
    return ["unshare", "--uts", "sh", "-c", f'hostname {name} && exec "$@"', "sh"]


@pytest.fixture(scope="module")
def srun(tmp_path_factory):
    need_module("torch")
    munged, slurmctld, slurmd = map(need_program, ("munged", "slurmctld", "slurmd"))
    if os.geteuid():
        pytest.skip("needs root, for slurmd")
    log = tmp_path_factory.mktemp("slurm") / "daemons.log"
    with contextlib.ExitStack() as stack:
        network = stack.enter_context(private_network())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm", dir="/tmp")))
        (folder / "slurm.conf").write_text(_CONFIGURATION.format(folder=folder, address=ADDRESS))
        (folder / "munge.key").write_bytes(os.urandom(64))
        inside = [*network, "env", f"SLURM_CONF={folder}/slurm.conf"]
        files = [
            f"--{name}={folder}/munge.{name.removesuffix('-file')}"
            for name in ("socket", "key-file", "pid-file", "seed-file")
        ]
        stack.enter_context(logged([*inside, munged, "--foreground", "--force", *files], log))
        wait_until((folder / "munge.socket").exists, f"munged; see {log}")
        stack.enter_context(logged([*inside, *on_host("head"), slurmctld, "-D"], log))
        for node in ("node1", "node2"):
            stack.enter_context(logged([*inside, *on_host(node), slurmd, "-D", "-N", node], log))
        idle = [*inside, "sinfo", "--noheader", "--responding", "--states=idle", "--format=%D"]
        wait_until(lambda: subprocess.run(idle, capture_output=True).stdout.strip() == b"2", f"both nodes; see {log}")
        yield [*inside, f"MASTER_ADDR={ADDRESS}", "MASTER_PORT=29500", "srun", "--nodes=2", "--time=3"]


def test_the_culprit_is_on_the_other_node(srun, tmp_path):
    shared = tmp_path / "shared"
    outcome = finish([[*srun, *watched(shared), *GLOO_JOBS, "late_lock"]], shared)
    assert outcome.status == 124
    assert_late_lock(outcome)
    assert "rank 1 on node2 never got there" in outcome.cause["summary"]


def test_a_slow_rank_is_left_alone(srun, tmp_path):
    shared = tmp_path / "shared"
    command = [*srun, *watched(shared, "--on-stall", "kill"), *GLOO_JOBS, "slow"]
    outcome = finish([command], shared, env=os.environ | {"SLOW_S": "7"})
    assert (outcome.status, outcome.report) == (0, None), outcome.stderr

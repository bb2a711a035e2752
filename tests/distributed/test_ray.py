import contextlib
import json
import subprocess
import sys
import tempfile

import pytest

from tests.cli.jobs import EXTRA_SOURCE, gaps_from, patched
from tests.distributed.support import PROGRAMS, hangdiag, logged, need_module, private_network, wait_for_lines
from tests.support import DEADLINE_S

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]
# Ray sends this function whole, so the probe is replaced in the task on the node.
MARKED_PROBE = """
index, probe = next(each for each in enumerate(sources.SOURCES) if each[1].name == "probe")
def add_marked(*arguments):
    from unittest import mock
    def mark(seen, *, ending, **_):
        gap = Gap(source="marked", reason="missing", detail=f"ending={ending}")
        return msgspec.structs.replace(seen, gaps=(*seen.gaps, gap))
    with mock.patch("hangdiag.capture.probe.add_probe", mark):
        return probe.add(*arguments)
sources.SOURCES[index] = probe._replace(add=add_marked)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    need_module("ray")
    log = tmp_path_factory.mktemp("ray") / "cluster.log"
    # Ray's sockets need a short path.
    with private_network() as network, tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as folder:
        settings = ["RAY_USAGE_STATS_ENABLED=0", f"RAY_TMPDIR={folder}", "RAY_memory_monitor_refresh_ms=0"]
        inside = [*network, "env", *settings]
        with logged([*inside, sys.executable, PROGRAMS / "ray_nodes.py"], log, stdin=subprocess.PIPE):
            yield inside, wait_for_lines(log, "address ")[-1].split()[-1]


@pytest.fixture
def job(cluster, tmp_path):
    inside, address = cluster
    with contextlib.ExitStack() as stack:

        def start(*words):
            log = tmp_path / "job.log"
            driver = stack.enter_context(
                logged([*inside, sys.executable, PROGRAMS / "ray_jobs.py", address, *words], log)
            )
            stack.callback(lambda: (driver.terminate(), driver.wait(DEADLINE_S)))
            wait_for_lines(log, "ready")
            return driver

        yield start


@pytest.fixture
def attach(cluster, tmp_path):
    inside, address = cluster
    return lambda *options: hangdiag("attach", "--ray", address, *options, inside=inside, cwd=tmp_path)


def test_an_actor_call_cycle_across_nodes_is_found_with_no_cpu_free(job, attach, keep):
    driver = job("cycle")
    outcome = keep("ray-cycle", attach())
    assert (outcome.status, outcome.cause["id"], outcome.report["verdict"]) == (1, "actor-call-cycle", "suspect")
    assert {"cycle", "step", "fetch"} <= outcome.blamed
    for name in ("actor Trainer", "actor weights", "Trainer.version", "Store.fetch"):
        assert name in outcome.cause["summary"]
    assert driver.poll() is None


def test_the_own_cause_of_an_actor_on_another_node_is_named(job, attach, keep):
    driver = job("late_lock")
    outcome = keep("ray-late_lock", attach("--watch", "--stall", "1"))
    assert (outcome.cause["id"], outcome.report["verdict"]) == ("reentrant-lock", "suspect")
    assert {"late_lock", "save_checkpoint", "write_shard"} <= outcome.blamed
    assert outcome.cause["threads"][0]["pid"] == driver.pid


@pytest.mark.parametrize(("option", "marks"), [("--probe", {"ending=False"}), ("--no-probe", set())])
def test_deeper_sources_run_on_every_node(cluster, job, tmp_path, option, marks):
    inside, address = cluster
    job("cycle")
    command = [*inside, *patched(EXTRA_SOURCE + MARKED_PROBE), "attach", "--json", option, "--ray", address]
    report = json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, timeout=DEADLINE_S).stdout)
    assert len(gaps_from("extra", report)) == 2
    assert gaps_from("marked", report) == marks


def test_a_task_that_fits_no_node(job, attach, keep):
    job("too_large")
    outcome = keep("ray-too_large", attach())
    assert (outcome.cause["id"], outcome.report["verdict"]) == ("unschedulable-work", "suspect")
    assert "`preprocess`, which needs 1 CPU and 1 GPU, and no node has that" in outcome.cause["summary"]


def test_a_task_whose_cpus_belong_to_idle_actors(job, attach, keep):
    job("crowded")
    outcome = keep("ray-crowded", attach())
    assert outcome.cause["id"] == "unschedulable-work"
    assert outcome.cause["summary"].count("actor Store") == 2


def test_a_slow_actor_is_no_hang(job, attach, tmp_path, keep):
    driver = job("slow", tmp_path / "stop")
    outcome = keep("ray-slow", attach())
    assert (outcome.status, outcome.report["verdict"], outcome.report["findings"]) == (0, "progressing", [])
    (tmp_path / "stop").touch()
    assert driver.wait(DEADLINE_S) == 0


@pytest.mark.parametrize("address", ["127.0.0.1:1", "local"])
def test_an_address_with_no_cluster_gets_one_line(cluster, address, tmp_path):
    outcome = hangdiag("attach", "--ray", address, inside=cluster[0], cwd=tmp_path)
    assert outcome.status == 2
    assert outcome.stderr.count("\n") == 1
    assert f"cannot connect to Ray at {address}" in outcome.stderr

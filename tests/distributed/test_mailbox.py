"""The shared folder, and who belongs to a job."""

import pytest

from hangdiag.capture.ranks import Ranks
from hangdiag.model import Diagnosis, Process, Snapshot
from hangdiag.report.stored import encode
from hangdiag.watch.nodes.mailbox import Mailbox
from hangdiag.watch.nodes.membership import Membership, find_membership
from hangdiag.watch.nodes.rounds import Question, Round
from tests.distributed.support import hangdiag

SLURM = {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0"}


def pair(folder):
    return [Mailbox(str(folder), Membership("job", 2, number, is_unique=False)) for number in (0, 1)]


@pytest.mark.parametrize(
    ("command", "environment"),
    [
        ("python app.py", {}),
        ("python app.py", {"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}),  # A batch script, which is no step.
        ("python app.py", SLURM | {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}),
        ("torchrun --nnodes 1 --nproc-per-node 8 app.py", {}),
    ],
)
def test_a_lone_hangdiag_has_no_membership(command, environment):
    assert find_membership(command.split(), environment) is None


def test_different_jobs_have_different_names():
    agent = "torchrun --nnodes=2 --node_rank={} --master-addr {} app.py"
    first, second, stranger = (find_membership([agent.format(*each)], {}) for each in ((0, "a"), (1, "a"), (1, "b")))
    assert first.job == second.job != stranger.job
    assert find_membership(["app"], SLURM).job != find_membership(["app"], SLURM | {"SLURM_STEP_ID": "1"}).job


def test_only_one_leads_a_round(tmp_path):
    first, second = pair(tmp_path)
    assert not second.is_summoned()
    assert first.enter_round()
    assert second.is_summoned()
    assert not second.enter_round()


def test_an_earlier_jobs_orders_and_farewells_are_ignored(tmp_path):
    leader, other = pair(tmp_path)
    leader.enter_round()
    Round(leader).close(Question(verb="close", ending=True))
    other.leave(0)
    later = Mailbox(str(tmp_path), Membership("job", 2, 0, is_unique=False))
    assert not later.is_summoned()
    assert later.enter_round()
    assert [gap.reason for gap in Round(later).gaps({later.name})] == ["missing"]


def test_a_folder_that_was_there_before_stays(tmp_path):
    for mailbox in pair(tmp_path):
        mailbox.leave(0)
    assert list(tmp_path.iterdir()) == []


def test_answers_that_nobody_lived_to_merge_can_be_analyzed(tmp_path):
    mailboxes = pair(tmp_path)
    for mailbox in mailboxes:
        mailbox.enter_round()
    Round(mailboxes[0]).ask(Question(verb="look"))
    for mailbox in mailboxes:
        snapshot = Snapshot(trigger="signal", processes=(Process(id=f"node{mailbox.name}/1"),))
        mailbox.answer(
            1, encode(Diagnosis(verdict="unknown", trigger="signal", findings=(), snapshot=snapshot)), is_snapshot=True
        )
    merged = hangdiag("analyze", tmp_path).report["snapshot"]
    assert sorted(process["id"] for process in merged["processes"]) == ["node0/1", "node1/1"]


def test_neither_a_ranks_launcher_nor_its_children_are_ranks():
    def python(id, parent, environment):
        return Process(id=id, parent=parent, python_version="3.12.1", environment=environment)

    worker = SLURM | {"RANK": "5", "WORLD_SIZE": "8"}
    tree = [python("agent", None, SLURM), python("rank", "agent", worker), python("loader", "rank", worker)]
    assert [each.rank for each in Ranks().assign(tree)] == [None, 5, None]

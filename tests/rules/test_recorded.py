"""Each finding id wins on a real hung process, and stays silent on one that looks like it. Replayed."""

import json

import pytest

from hangdiag.diagnose import catalogue, diagnose
from hangdiag.report.stored import encode
from tests.rules.cases import HANGS, HEALTHY
from tests.rules.replay import RECORDED, pinned_text, recorded

# These need several ranks, a log or a deadline: see tests/distributed and test_healthy_jobs.py.
WON_ELSEWHERE = {
    "rank-missing",
    "send-recv-cycle",
    "collective-timeout",
    "actor-call-cycle",
    "unschedulable-work",
    "still-computing",
}


@pytest.mark.parametrize("case", [*HANGS, *HEALTHY], ids=lambda case: case.name)
def test_the_diagnosis_is_as_labelled_and_as_pinned(case):
    diagnosis = diagnose(recorded(case.name))

    case.check(json.loads(encode(diagnosis)))
    assert pinned_text(diagnosis) == (RECORDED / f"{case.name}.txt").read_text(), "see scripts/record_snapshots.py"


def test_every_id_has_a_hang_and_a_near_miss():
    ids = {rule.id for rule in catalogue()}

    assert ids - {case.cause for case in HANGS} == WON_ELSEWHERE
    # Everything is a near miss of the fallback. Ray's ids have theirs in tests/distributed/test_ray.py.
    assert ids - {id for case in HANGS for id in case.near_miss_of.split()} == {
        "blocked",
        "actor-call-cycle",
        "unschedulable-work",
    }

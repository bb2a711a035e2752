"""Programs built on widely used libraries, with the labels of tests/libraries.toml."""

import pytest

from tests.rules.cases import LIBRARIES
from tests.support import run_under_hangdiag


@pytest.mark.slow
@pytest.mark.parametrize("case", LIBRARIES, ids=lambda case: case.name)
def test_as_labelled(tmp_path, case):
    limits = case.limits if case.accept else ["--stall", 5, "--timeout", 100]

    outcome = run_under_hangdiag(case.command(), tmp_path, *limits, "--on-stall", "kill")

    if case.accept:
        assert outcome.cause
        case.check(outcome.report)
    else:
        assert (outcome.status, outcome.report) == (0, None), outcome.stderr

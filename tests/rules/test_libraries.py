"""Programs built on widely used libraries, with the labels of tests/libraries.toml."""

import importlib.util
import sys

import msgspec
import pytest

from tests.support import PROGRAMS, ROOT, run_under_hangdiag

SCENARIOS = msgspec.toml.decode((ROOT / "tests/libraries.toml").read_bytes())["scenario"]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["name"])
def test_as_labelled(tmp_path, scenario):
    for module in scenario["needs"]:
        if not importlib.util.find_spec(module):
            pytest.skip(f"needs {module}: see tests/programs/libraries/requirements.txt")
    healthy = not scenario["accept"]
    # Some of these look like progress, and are named only at the deadline.
    limits = ["--stall", 5, "--on-stall", "kill", "--timeout", 100 if healthy else scenario["onset"] + 30]

    outcome = run_under_hangdiag([sys.executable, PROGRAMS / scenario["command"][1]], tmp_path, *limits)

    if healthy:
        assert (outcome.status, outcome.report) == (0, None), outcome.stderr
    else:
        assert {outcome.cause["id"], outcome.cause["family"]} & set(scenario["accept"]), outcome.stderr
        assert outcome.blamed >= set(scenario["blame"])
        assert outcome.blamed.isdisjoint(scenario["innocent"])

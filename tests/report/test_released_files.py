"""What the release aca4ac6 wrote and read still opens whole.

That release wrote the reports in fixtures/aca4ac6; only paths and the host's name were replaced. Never edit one.
It made many-waits.json from tests/programs/many_waits.py with rule.toml, and log-messages.json with `analyze`.
"""

import json
from pathlib import Path

import msgspec
import pytest

from hangdiag.diagnose import diagnose, parse_signatures
from hangdiag.model import Diagnosis
from hangdiag.report.folder import ReportFolder
from hangdiag.report.stored import encode, load_snapshot
from tests.report.test_old_reports import leaves
from tests.rules.replay import recorded

RELEASED = Path(__file__).parent / "fixtures" / "aca4ac6"
RULE = (RELEASED / "rule.toml").read_text()
every_report = pytest.mark.parametrize("name", ["many-waits", "log-messages", "ranks", "pytest"])


def stored(name):
    return (RELEASED / f"{name}.json").read_bytes()


def diagnosed(name, rule=RULE):
    return diagnose(load_snapshot(stored(name)), parse_signatures(rule, "rule.toml"))


def changed(old, new):
    assert old in RULE
    return RULE.replace(old, new)


@every_report
def test_its_snapshot_survives_a_load_and_a_save(name, tmp_path):
    ReportFolder(tmp_path).write(diagnosed(name))

    saved = json.loads((tmp_path / "report.json").read_bytes())

    assert leaves(json.loads(stored(name))["snapshot"]) - leaves(saved["snapshot"]) == set()


@every_report
def test_its_conclusions_still_fit_the_model(name):
    saved = encode(msgspec.json.decode(stored(name), type=Diagnosis))

    assert leaves(json.loads(stored(name))) - leaves(json.loads(saved)) == set()


@every_report
def test_it_gets_the_same_verdict_and_causes(name):
    then, now = json.loads(stored(name)), json.loads(encode(diagnosed(name)))

    # That release called many-waits stuck. Now the threads that can still run veto the proof.
    assert now["verdict"] == ("suspect" if name == "many-waits" else then["verdict"])
    assert (now["trigger"], now["test"]) == (then["trigger"], then["test"])
    assert [each["id"] for each in now["findings"]] == [each["id"] for each in then["findings"]]


def test_the_rule_file_gives_the_finding_that_it_gave():
    then, now = (json.loads(data)["findings"][0] for data in (stored("many-waits"), encode(diagnosed("many-waits"))))

    assert then["id"] == "ledger-lock-order"
    for key in ("id", "family", "title", "summary", "why", "fix", "links", "location"):
        assert now[key] == then[key], key


def test_a_match_without_words_takes_those_of_the_file():
    cause = diagnose(recorded("lock_order_globals-timeout"), parse_signatures(RULE, "rule.toml")).findings[0]

    assert "crosses in refresh_cache (lock_order_globals.py:" in cause.summary
    assert cause.fix.startswith("Swap the locks in refresh_cache (lock_order_globals.py:")


def test_unless_is_what_rules_out_the_first_match():
    assert (
        diagnosed("many-waits", changed('unless = ["_bootstrap*"]', "")).findings[0].summary.startswith("Never shown")
    )


def test_a_lower_level_loses_to_the_built_in_rule():
    assert diagnosed("many-waits", changed('"known-bug"', '"symptom"')).findings[0].id == "lock-deadlock"


def test_a_built_in_id_replaces_that_rule():
    rule = changed('"ledger-lock-order"', '"lock-deadlock"').replace('"known-bug"', '"symptom"')

    assert diagnosed("many-waits", rule).findings[0].title == "The ledger's locks are taken in two orders"


@pytest.mark.parametrize(
    "group", ["Known bugs", "Locks", "Fork", "I/O", "Queues and pools", "asyncio", "Training", "Other", "Your rules"]
)
def test_each_group_is_kept(group):
    assert [rule.group for rule in parse_signatures(changed('"Other"', f'"{group}"'), "rule.toml")] == [group]


@pytest.mark.parametrize("level", ["known-bug", "mechanism", "context", "symptom", "fallback"])
def test_each_level_is_kept(level):
    (rule,) = parse_signatures(changed('"known-bug"', f'"{level}"'), "rule.toml")

    assert rule.level.name == level.upper().replace("-", "_")

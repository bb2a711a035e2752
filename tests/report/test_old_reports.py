"""The files in fixtures/ were written by real runs. Never edit or remove one: add one for each new schema version."""

import json
from pathlib import Path

import msgspec
import pytest

from hangdiag.diagnose import diagnose
from hangdiag.model import SCHEMA_VERSION
from hangdiag.report.folder import ReportFolder
from hangdiag.report.stored import load_snapshot

every_version = pytest.mark.parametrize("version", range(1, SCHEMA_VERSION + 1))


def recorded(version):
    return (Path(__file__).parent / "fixtures" / f"report-schema-{version}.json").read_bytes()


def leaves(value, path=()):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {leaf for key, item in items for leaf in leaves(item, (*path, key))}
    return {(path, value)}


@every_version
def test_nothing_of_its_snapshot_is_dropped(version):
    read = json.loads(msgspec.json.encode(load_snapshot(recorded(version))))

    assert leaves(json.loads(recorded(version))["snapshot"]) - leaves(read) == set()


@every_version
def test_it_gets_the_same_diagnosis_in_every_format(version, tmp_path):
    then = json.loads(recorded(version))

    now = diagnose(load_snapshot(recorded(version)))
    ReportFolder(tmp_path).write(now)

    assert then["schema_version"] == version
    assert now.verdict == then["verdict"]
    assert then["findings"][0]["id"] in (now.findings[0].id, now.findings[0].family)
    assert [now.findings[0].id in path.read_text() for path in tmp_path.iterdir()] == [True] * 4

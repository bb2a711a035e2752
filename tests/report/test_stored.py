import json

import msgspec
import pytest

from hangdiag.model import SCHEMA_VERSION, Diagnosis
from hangdiag.report.stored import BadReport, encode, load_snapshot
from tests.report import samples
from tests.report.checks import assert_safe_in_a_log


@pytest.mark.parametrize("text", ["", 'é名😀 \\ " \x00\x7f\x9b\u202e ###[error]'])
def test_nothing_is_lost(text):
    diagnosis = samples.poisoned(samples.with_everything(), text)

    assert msgspec.json.decode(encode(diagnosis), type=Diagnosis) == diagnosis
    assert load_snapshot(encode(diagnosis)) == diagnosis.snapshot


@pytest.mark.parametrize("text", samples.HOSTILE)
def test_it_is_safe_to_print(text):
    assert_safe_in_a_log(encode(samples.poisoned(samples.with_everything(), text)).decode("ascii"))


def test_an_undecodable_byte_is_spelled_out():
    data = encode(samples.poisoned(samples.lock_cycle(), "é\udcff"))

    assert load_snapshot(data).processes[0].threads[0].name == "é\\udcffMainThread"


def test_the_contracts_fields_are_there_even_when_empty():
    report = json.loads(encode(samples.lock_cycle()))
    nothing = json.loads(encode(samples.no_finding()))

    assert (nothing["schema_version"], nothing["findings"]) == (SCHEMA_VERSION, [])
    assert report["findings"][0]["family"] is None
    assert report["findings"][0]["threads"][1]["frames"][0].items() >= {"function": "stage_0", "line": 15}.items()


def test_fields_from_a_later_release_are_ignored():
    report = json.loads(encode(samples.lock_cycle()))
    report["findings"] = "anything"
    report["snapshot"]["processes"][0]["novelty"] = 1

    assert load_snapshot(json.dumps(report).encode()) == samples.lock_cycle().snapshot


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a whole hangdiag report"),
        (b"\xff\xfe{}", "not a whole hangdiag report"),
        (b"[]", "not a whole hangdiag report"),
        (b'{"name": "package"}', "schema_version"),
        (encode(samples.lock_cycle())[:900], "truncated"),
        (b'{"schema_version": 1, "snapshot": ' + b"[" * 100_000, "not a whole hangdiag report"),
        (b'{"schema_version": 1}', "with a snapshot"),
        (b'{"schema_version": 1, "snapshot": {"trigger": "stall", "processes": 3}}', r"\$\.processes"),
        (b'{"schema_version": 99, "snapshot": 0}', "version 99.*upgrade hangdiag"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_gets_a_clear_refusal(data, message):
    with pytest.raises(BadReport, match=message):
        load_snapshot(data)

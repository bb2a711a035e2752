from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from hangdiag.report import junit
from tests.report import samples
from tests.report.checks import assert_printable


def parsed(diagnosis):
    return ElementTree.fromstring(junit.render(diagnosis).encode())


def test_each_finding_is_a_failed_case_whose_text_has_the_fix():
    root = parsed(samples.with_everything())
    first, second = root.findall("testsuite/testcase")

    assert (root.get("tests"), root.get("failures")) == ("2", "2")
    assert first.attrib == {
        "classname": "hangdiag",
        "name": "tests/test_shop.py::test_checkout: lock-deadlock",
        "time": "39.000",
        "file": samples.FILE,
    }
    assert "Take these locks in one order" in first.findtext("failure")
    assert "the same number of batches" in second.findtext("failure")


def test_equal_findings_get_different_names():
    diagnosis = samples.lock_cycle()

    root = parsed(replace(diagnosis, findings=diagnosis.findings * 3))

    assert len({case.get("name") for case in root.iter("testcase")}) == 3


@pytest.mark.parametrize(("trigger", "failures"), [("timeout", "1"), ("attach", "0")])
def test_without_a_finding_only_a_timeout_fails(trigger, failures):
    root = parsed(samples.no_finding("progressing", trigger))

    assert (root.get("tests"), root.get("failures")) == ("1", failures)
    assert "MainThread (computes" in "".join(root.itertext())


@pytest.mark.parametrize("text", samples.HOSTILE)
def test_the_programs_text_stays_text(text):
    diagnosis = samples.poisoned(samples.with_everything(), text)

    assert_printable(junit.render(diagnosis))
    assert {element.tag for element in parsed(diagnosis).iter()} == {"testsuites", "testsuite", "testcase", "failure"}

"""junit.xml: one failed case a finding. GitLab shows only a failure's text, so the whole story goes there."""

from xml.etree import ElementTree

from msgspec.structs import replace

from hangdiag.model import Diagnosis
from hangdiag.report import wording
from hangdiag.report.escaping import printable, prose
from hangdiag.report.terminal import plain_text

_CASE_LIMIT = 20


def render(diagnosis: Diagnosis) -> str:
    findings = diagnosis.findings[:_CASE_LIMIT]
    subject = printable(diagnosis.test.name) + ": " if diagnosis.test else ""
    seconds = f"{diagnosis.snapshot.watched_s or 0:.3f}"
    suite = ElementTree.Element("testsuite", name="hangdiag")
    for number, finding in enumerate(findings, 1):
        # GitLab drops a case whose name it has seen.
        name = subject + printable(finding.id) + (f" ({number})" if number > 1 else "")
        case = ElementTree.SubElement(suite, "testcase", classname="hangdiag", name=name)
        case.set("time", seconds if number == 1 else "0")
        if finding.location and finding.location.file:
            case.set("file", printable(wording.from_current_folder(finding.location.file)))
        failure = ElementTree.SubElement(case, "failure", type=printable(finding.id), message=prose(finding.summary))
        failure.text = plain_text(replace(diagnosis, findings=(finding,)))
    if not findings:
        name = subject + diagnosis.verdict
        case = ElementTree.SubElement(suite, "testcase", classname="hangdiag", name=name, time=seconds)
        if diagnosis.trigger in ("timeout", "stall"):
            headline = wording.headline(diagnosis)
            detail = ElementTree.SubElement(case, "failure", type=diagnosis.trigger, message=headline)
        else:
            detail = ElementTree.SubElement(case, "system-out")
        detail.text = plain_text(diagnosis)
    failures = suite.findall("*/failure")
    totals = {"tests": str(len(suite)), "failures": str(len(failures)), "errors": "0", "time": seconds}
    suite.attrib.update(totals)
    root = ElementTree.Element("testsuites", totals)
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'

"""Writes the --junitxml file of a pytest process that will not live to write it."""

import json
import tempfile
import time
from typing import Any
from xml.etree import ElementTree

from hangdiag.model import RunningTest


class ResultsSoFar:
    def __init__(self, writer_arguments: list[Any]) -> None:
        self._writer_arguments = writer_arguments
        self._began = time.monotonic()
        self._spool = tempfile.TemporaryFile("w+")  # noqa: SIM115 - It lasts as long as the process.

    def add(self, report: dict[str, Any]) -> None:
        print(json.dumps(report), file=self._spool)

    def write(self, hung: RunningTest, diagnosis: str, hung_for_s: float) -> None:
        """Replay the results through pytest's own writer, so that the file follows the project's junit_* settings."""
        import pytest
        from _pytest.junitxml import LogXML

        writer = LogXML(*self._writer_arguments)
        writer.pytest_sessionstart()
        self._spool.seek(0)
        for data in map(json.loads, self._spool):
            if isinstance(data["longrepr"], list):  # A skip's place and reason, which were a tuple before JSON.
                data["longrepr"] = tuple(data["longrepr"])
            if data["$report_type"] == "CollectReport":
                writer.pytest_collectreport(pytest.CollectReport._from_json(data))
            else:
                writer.pytest_runtest_logreport(pytest.TestReport._from_json(data))
        location = (hung.name.partition("::")[0], None, hung.name)
        failure = pytest.TestReport(hung.name, location, {}, "failed", diagnosis, "call", duration=hung_for_s)
        writer.pytest_runtest_logreport(failure)
        writer.pytest_sessionfinish()
        document = ElementTree.parse(writer.logfile)
        for suite in document.iter("testsuite"):
            suite.set("time", f"{time.monotonic() - self._began:.3f}")
            suite.set("tests", str(len(suite.findall("testcase"))))
        document.write(writer.logfile, encoding="utf-8", xml_declaration=True)

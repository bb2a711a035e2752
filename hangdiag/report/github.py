"""GitHub Actions: an annotation at the user's line, and the step summary."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import TextIO

from hangdiag.model import Diagnosis, Finding, Location
from hangdiag.report import console, markdown, wording
from hangdiag.report.escaping import log_line, printable, prose

# The runner cuts a longer message, and drops a larger summary whole.
_MESSAGE_LIMIT = 4096
_SUMMARY_LIMIT_BYTES = 1024 * 1024
_SMALLEST_USEFUL_SUMMARY_BYTES = 200
# A step keeps ten; leave most to the job's own tools.
_ANNOTATION_LIMIT = 3
_TITLE_LIMIT = 200


def publish(diagnosis: Diagnosis, stream: TextIO, environ: Mapping[str, str]) -> None:
    """Does nothing outside GitHub Actions. A summary that cannot be written costs one line, not the report."""
    if environ.get("GITHUB_ACTIONS") != "true":
        return
    # The job may have left a line unfinished, and a command counts only at the start of one.
    console.write("\n" + "".join(_annotations(diagnosis, environ.get("GITHUB_WORKSPACE"))), stream)
    if path := environ.get("GITHUB_STEP_SUMMARY"):
        try:
            _append_summary(diagnosis, path)
        except OSError as error:
            complaint = f"hangdiag: no step summary: cannot write GITHUB_STEP_SUMMARY ({error})"
            console.write(log_line(printable(complaint)) + "\n", stream)


def _annotations(diagnosis: Diagnosis, workspace: str | None) -> Iterator[str]:
    verdict = wording.verdict_label(diagnosis)
    test = f"Test: {wording.running_test(diagnosis)}" if diagnosis.test else ""
    for finding in diagnosis.findings[:_ANNOTATION_LIMIT]:
        properties = _file_and_line(_users_line(finding), workspace)
        properties["title"] = printable(f"hangdiag: {verdict}: {prose(finding.title)} [{finding.id}]", _TITLE_LIMIT)
        where = f"At: {wording.full_place(finding.location)}" if finding.location else ""
        yield _command("error", properties, [prose(finding.summary), f"Fix: {prose(finding.fix)}", test, where])
    if not diagnosis.findings:
        lines = [wording.headline(diagnosis), test, *map(wording.group_phrase, diagnosis.working[:3])]
        level = "error" if diagnosis.trigger in ("timeout", "stall") else "notice"
        yield _command(level, {"title": f"hangdiag: {verdict}"}, [*lines, wording.advice_without_finding(diagnosis)])


def _users_line(finding: Finding) -> Location | None:
    """An annotation shows on the pull request only in a file of the repository."""
    frames = (frame for thread in reversed(finding.threads) for frame in thread.frames)
    own = (place for place in (finding.location, *frames) if place and place.origin == "user")
    return next(own, finding.location)


def _file_and_line(location: Location | None, workspace: str | None) -> dict[str, str]:
    if not location or not location.file or re.fullmatch("<.*>", location.file):  # <string>, <stdin>
        return {}
    file = wording.from_current_folder(location.file)
    if workspace:
        root, real = os.path.realpath(workspace) + os.sep, os.path.realpath(printable(location.file))
        file = real.removeprefix(root) if real.startswith(root) else location.file
    return {"file": printable(file, 500)} | ({"line": str(location.line)} if location.line else {})


def _command(level: str, properties: Mapping[str, str], lines: list[str]) -> str:
    fields = ",".join(
        f"{key}={_escaped(value).replace(':', '%3A').replace(',', '%2C')}" for key, value in properties.items()
    )
    message = _escaped("\n".join(filter(None, lines)))
    # The runner counts UTF-16 units, which never outnumber the UTF-8 bytes.
    room = _MESSAGE_LIMIT - len(f"::{level} {fields}::".encode())
    if len(message.encode()) > room:
        message = message.encode()[: max(room, 200) - 3].decode(errors="ignore")
        message = message[:-2] + message[-2:].partition("%")[0] + "..."
    return f"::{level} {fields}::{message}\n"


def _escaped(text: str) -> str:
    return "%0A".join(log_line(line).replace("%", "%25") for line in text.split("\n"))


def _append_summary(diagnosis: Diagnosis, path: str) -> None:
    with open(path, "ab") as summary:
        room = _SUMMARY_LIMIT_BYTES - os.fstat(summary.fileno()).st_size - 2
        if room >= _SMALLEST_USEFUL_SUMMARY_BYTES:
            summary.write(b"\n\n" + markdown.render(diagnosis, min(room, markdown.ISSUE_LIMIT_BYTES)).encode())

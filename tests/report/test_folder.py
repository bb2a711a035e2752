import fcntl
import json
import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from hangdiag.report import html
from hangdiag.report.folder import ReportFolder
from tests.report import samples
from tests.support import ROOT

REPORT = {"report.json", "report.html", "report.md", "junit.xml"}


def marked(mark):
    return replace(samples.lock_cycle(), notes=(f"mark-{mark}-",))


def holding(folder, mark):
    return {path.name for path in folder.iterdir() if path.is_file() and f"mark-{mark}-" in path.read_text()}


def earlier(number):
    return {name.replace(".", f".earlier-{number}.") for name in REPORT}


def test_later_writes_replace_the_instances_own_files(tmp_path):
    folder = ReportFolder(tmp_path / "new" / "deep")
    assert not folder.path.exists()

    folder.write(marked("a"), json_only=True)
    assert os.listdir(folder.path) == ["report.json"]

    folder.write(marked("b"))
    folder.write(marked("c"))
    assert set(os.listdir(folder.path)) == holding(folder.path, "c") == REPORT


def test_earlier_reports_are_kept_whole(tmp_path):
    for mark in "abc":
        ReportFolder(tmp_path).write(marked(mark))

    assert [holding(tmp_path, mark) for mark in "abc"] == [earlier(1), earlier(2), REPORT]


def test_an_earlier_page_never_stands_beside_a_new_report_json(tmp_path):
    ReportFolder(tmp_path).write(marked("a"))
    ReportFolder(tmp_path).write(marked("b"), json_only=True)

    assert set(os.listdir(tmp_path)) == earlier(1) | {"report.json"}


def test_other_files_are_left_alone(tmp_path, monkeypatch):
    others = {"train.py", "report.txt", "node-1.json", ".hidden.tmp", "junit.earlier-1.xml"}
    for name in others:
        (tmp_path / name).write_text("mark-mine-")
    (tmp_path / "nodes").mkdir()
    monkeypatch.chdir(tmp_path)

    for mark in "ab":
        ReportFolder(".").write(marked(mark))

    assert holding(tmp_path, "mine") == others
    assert set(os.listdir()) == others | {"nodes"} | earlier(2) | REPORT


@pytest.mark.parametrize("name", ["junit.xml", "report.html", "report.md"])
def test_another_tools_file_of_the_same_name_stays(tmp_path, name):
    (tmp_path / name).write_text("mark-mine- tests/test_hangdiag.py")

    for mark in "ab":
        ReportFolder(tmp_path).write(marked(mark))

    assert holding(tmp_path, "mine") == {name}
    assert holding(tmp_path, "b") == REPORT - {name} | {f"hangdiag-{name}"}
    assert len(holding(tmp_path, "a")) == len(REPORT)


def test_two_writers_that_take_turns_keep_each_others_reports(tmp_path):
    first, second = ReportFolder(tmp_path), ReportFolder(tmp_path)
    first.write(marked("a"), json_only=True)
    second.write(marked("b"))
    first.write(marked("c"))

    assert holding(tmp_path, "b") == earlier(2)
    assert holding(tmp_path, "c") == REPORT


def test_writers_at_the_same_moment_lose_nothing(tmp_path):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda mark: ReportFolder(tmp_path).write(marked(mark)), range(6)))

    kept = {frozenset(holding(tmp_path, mark)) for mark in range(6)}
    assert kept == {frozenset(names) for names in (REPORT, *map(earlier, range(1, 6)))}


def test_a_writer_that_never_finishes_holds_nobody_up(tmp_path):
    descriptor = os.open(tmp_path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        ReportFolder(tmp_path).write(marked("a"))
    finally:
        os.close(descriptor)

    assert holding(tmp_path, "a") == REPORT


def test_a_write_that_fails_part_way_changes_nothing(tmp_path):
    ReportFolder(tmp_path).write(marked("a"))
    write = f"""
from hangdiag.report.folder import ReportFolder
from tests.report import samples
ReportFolder({str(tmp_path)!r}).write(samples.lock_cycle())
"""

    def allow_only_small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    failed = subprocess.run(
        [sys.executable, "-B", "-c", write], cwd=ROOT, preexec_fn=allow_only_small_files, capture_output=True, text=True
    )

    assert "File too large" in failed.stderr
    assert set(os.listdir(tmp_path)) == holding(tmp_path, "a") == REPORT


def test_report_json_outlives_a_failure_of_another_format(tmp_path, monkeypatch):
    monkeypatch.setattr(html, "render", lambda diagnosis: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        ReportFolder(tmp_path).write(marked("a"))

    assert json.loads((tmp_path / "report.json").read_text())["verdict"] == "stuck"


def test_a_folder_in_the_way_is_refused_and_not_moved(tmp_path):
    (tmp_path / "report.json").mkdir()

    with pytest.raises(IsADirectoryError):
        ReportFolder(tmp_path).write(marked("a"))

    assert os.listdir(tmp_path) == ["report.json"]


def test_a_link_in_the_way_is_not_written_through(tmp_path):
    target = tmp_path / "notes.txt"
    target.write_text("mine")
    (tmp_path / "report.json").symlink_to(target)

    ReportFolder(tmp_path).write(marked("a"))

    assert target.read_text() == (tmp_path / "report.earlier-1.json").read_text() == "mine"


def test_files_get_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()

    ReportFolder(tmp_path).write(marked("a"))

    assert {(tmp_path / name).stat().st_mode for name in REPORT} == {(tmp_path / "usual").stat().st_mode}

"""Every format, from real hung programs."""

import json
import sys
from xml.etree import ElementTree

import jsonschema

from tests.report import samples
from tests.report.checks import assert_only_our_html, assert_only_our_markdown, assert_safe_in_a_log
from tests.support import PROGRAMS, ROOT, write_program


def assert_valid(report):
    jsonschema.validate(report, json.loads((ROOT / "docs" / "report.schema.json").read_text()))


def test_a_lock_cycle_in_every_format(diagnose_live, tmp_path):
    outcome = diagnose_live(PROGRAMS / "lock_cycle_three.py")
    line = outcome.cause["location"]["source"]

    assert_valid(outcome.report)
    assert line.startswith("with locks[")
    assert len(outcome.stderr.splitlines()) <= 30
    assert "+-- back to decode_stage" in outcome.stderr
    assert line in outcome.stderr
    assert line in (tmp_path / "report" / "report.md").read_text()
    assert line in ElementTree.parse(tmp_path / "report" / "junit.xml").findtext(".//failure")
    assert "in the cycle" in (tmp_path / "report" / "report.html").read_text()


def test_hostile_names_paths_arguments_and_source_stay_text(diagnose_live, tmp_path):
    # macOS refuses a file name that is not UTF-8.
    undecodable = "\udcff" if sys.platform == "linux" else ""
    folder = tmp_path / f"<b>\x1b[31m\n::error::x,##[group]\u202e`{undecodable}"
    folder.mkdir()
    program = write_program(
        folder,
        f"""
        import threading

        first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2)

        def take(one, other):
            with one:
                both.wait()
                with other:  # <img src=x onerror=alert(1)> ##[error] ``` \x1b[2J \u202e
                    pass

        threading.current_thread().name = {samples.HOSTILE[1] + samples.HOSTILE[4]!a}
        for name in {samples.HOSTILE!a}:
            threading.Thread(target=threading.Event().wait, name=name, daemon=True).start()
        threading.Thread(target=take, args=(second, first), name={samples.HOSTILE[3] + samples.HOSTILE[0]!a}).start()
        take(first, second)
        """,
        name="<i>&.py",
    )
    summary = tmp_path / "summary.md"

    outcome = diagnose_live(program, env={"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)})

    assert "lock-deadlock" in (outcome.cause["id"], outcome.cause["family"])
    assert_valid(outcome.report)
    [annotation] = [line for line in outcome.stderr.splitlines() if line.startswith("::")]
    assert annotation.startswith("::error file=")
    assert_safe_in_a_log(outcome.stderr.replace(annotation, annotation[2:]))
    assert r"\x1b[2J\x1b]0;owned\x07" in outcome.stderr
    report = tmp_path / "report"
    assert_safe_in_a_log((report / "report.json").read_text())
    assert_only_our_markdown((report / "report.md").read_text())
    assert_only_our_markdown(summary.read_text())
    assert_only_our_html((report / "report.html").read_text())
    assert "<script>document.title" in ElementTree.parse(report / "junit.xml").findtext(".//failure")

"""An installed hangdiag works away from the checkout, with nothing of its own on PATH and no LLDB."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import DEADLINE_S, PROGRAMS, ROOT, need_program


def wheel(folder):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT], check=True, capture_output=True
    )
    return next(folder.glob("*.whl"))


def git_url(folder):
    need_program("git")
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, git_url])
def test_diagnoses_a_native_hang(tmp_path, source):
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in ("gcc", "as", "ld"):
        (tools / name).symlink_to(need_program(name))
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run([tmp_path / "venv/bin/pip", "install", "--quiet", source(tmp_path)], check=True)
    program = shutil.copy(PROGRAMS / "metal_wait_standin.py", tmp_path)

    status = subprocess.run(
        [
            tmp_path / "venv/bin/hangdiag",
            "run",
            "--stall=2",
            "--on-stall=kill",
            "--timeout=60",
            "--",
            sys.executable,
            program,
        ],
        cwd=tmp_path,
        env={"PATH": str(tools), "HOME": os.fspath(tmp_path), "TMPDIR": os.fspath(tmp_path)},
        timeout=DEADLINE_S,
    ).returncode

    report = json.loads((tmp_path / "hangdiag-report/report.json").read_text())
    assert (status, report["findings"][0]["id"]) == (124, "metal-wait-until-completed")
    assert (tmp_path / "hangdiag-report/report.html").exists()

"""Reports get uploaded: no secret may reach a file or the output."""

import os
import subprocess
import sys

import pytest

from tests.capture.support import wait_until_asleep
from tests.support import DEADLINE_S, HANGDIAG, run_under_hangdiag, started, write_program

# Every secret starts with this.
MARK = "s3cr3t"
PROGRAM = """
    import asyncio, os, queue, socket, subprocess, sys, threading
    lock, jobs = threading.Lock(), queue.Queue()
    SIGNING = os.environ["PLAIN_NAME"] + "-global"

    def connect(url, password=None):
        plain, options, items = url[::-1][::-1], {"a": SIGNING}, [SIGNING.encode()]
        jobs.put(SIGNING)
        with lock:
            print("ready", flush=True)
            with lock:
                pass

    name = "fetch https://ann:s3cr3t-thread@example.invalid/"
    threading.Thread(target=threading.Event().wait, name=name, daemon=True).start()
    async def serve():
        asyncio.current_task().set_name("serve token=s3cr3t-task")
        await asyncio.Event().wait()
    threading.Thread(target=asyncio.run, args=[serve()], daemon=True).start()
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"\\0{os.getpid()} key=s3cr3t-socket")
    listener.listen()
    threading.Thread(target=listener.accept, daemon=True).start()
    os.mkfifo("key=s3cr3t-fifo")
    threading.Thread(target=lambda: open("key=s3cr3t-fifo"), daemon=True).start()
    child = subprocess.Popen(["sh", "-c", "API_TOKEN=s3cr3t-shell; read line", "--password", "s3cr3t-child"])
    connect("https://ann:s3cr3t-source@example.invalid/?sig=s3cr3t-query", password="s3cr3t-keyword")
"""
ARGUMENTS = [
    "--api-key",
    "s3cr3t-flag",
    "--token=s3cr3t-joined",
    "s3cr3t-bare",
    "postgres://ann:s3cr3t-url@db.invalid/app",
]
ENVIRONMENT = {"PLAIN_NAME": "s3cr3t-plain", "AWS_SECRET_ACCESS_KEY": "s3cr3t-aws"}


def assert_clean(folder, *outputs):
    files = {path.name: path.read_text() for path in folder.iterdir()}
    assert {"report.json", "report.html", "report.md", "junit.xml"} <= set(files)
    assert "connect" in files["report.json"]
    for name, text in [*files.items(), *enumerate(outputs)]:
        assert MARK not in text, f"{name}: ...{text[max(text.find(MARK) - 80, 0) :][:120]}"


@pytest.mark.parametrize("no_procfs", ["", "1"], ids=["memory", "py-spy"])
def test_run(tmp_path, request, no_procfs):
    if no_procfs:
        request.getfixturevalue("siblings_may_trace")
    summary = tmp_path / "summary.md"
    github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary), "HANGDIAG_NO_PROCFS": no_procfs}
    command = [sys.executable, write_program(tmp_path, PROGRAM), *ARGUMENTS]
    options = ("--stall", 2, "--on-stall", "kill", "--native-all")

    outcome = run_under_hangdiag(command, tmp_path, *options, env=ENVIRONMENT | github)

    assert_clean(tmp_path / "report", outcome.stdout, outcome.stderr, summary.read_text())


@pytest.mark.slow
def test_attach_to_a_program_given_on_the_command_line(tmp_path, siblings_may_trace):
    command = [sys.executable, "-c", write_program(tmp_path, PROGRAM).read_text(), *ARGUMENTS]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with started(command, cwd=tmp_path, env=os.environ | ENVIRONMENT, **pipes) as target:
        target.stdout.readline()
        wait_until_asleep(target.pid, threads=5)
        attach = [*HANGDIAG, "attach", str(target.pid)]
        result = subprocess.run(attach, cwd=tmp_path, capture_output=True, text=True, timeout=DEADLINE_S)

    assert_clean(tmp_path / "hangdiag-report", result.stdout, result.stderr)

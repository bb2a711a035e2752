"""Time `hangdiag analyze` on the reports of a large job's nodes. Needs torch.

The snapshots are copies of a real gloo job's, with other hosts, pids, ranks and activity. One rank deadlocks on its own
lock, and the rest wait for it in all_reduce.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hangdiag.model import Diagnosis, Process
from hangdiag.report.stored import encode, load_snapshot

JOBS = Path(__file__).parent.parent / "tests" / "distributed" / "programs" / "gloo_jobs.py"
HANGDIAG = [sys.executable, "-m", "hangdiag"]
RANKS_PER_NODE = 8
TARGET_S, TARGET_MB, TARGET_LINES = 15, 1024, 35


def real_snapshot(folder):
    log = folder / "job.log"
    log.touch()
    subprocess.run([sys.executable, JOBS], input=f"late_lock 2 {folder}\n", text=True, check=True)
    while not log.read_text():
        time.sleep(0.1)
    launcher = int(log.read_text().split()[2])
    try:
        attach = [*HANGDIAG, "attach", "--watch", "--stall", "3", "--json", str(launcher)]
        return load_snapshot(subprocess.run(attach, cwd=folder, stdout=subprocess.PIPE, timeout=120).stdout)
    finally:
        os.killpg(launcher, signal.SIGKILL)


def moved(process, host, pid, **changes):
    """The process as it would be on another machine."""
    data = msgspec.json.encode(process).replace(process.id.encode(), f"{host}/{pid}".encode())
    data = data.replace(f'"{process.host}/'.encode(), f'"{host}/'.encode())
    copy = msgspec.json.decode(data, type=Process)
    threads = tuple(
        replace(each, activity=replace(each.activity, cpu_s=each.activity.cpu_s * random.uniform(0.5, 1.5)))
        for each in copy.threads
    )
    return replace(copy, host=host, pid=pid, threads=threads, **changes)


def write_nodes(real, ranks, folder):
    """One report for each node. Gives the late rank."""
    launcher = real.processes[0]
    waiting, late = sorted((each for each in real.processes if each.rank is not None), key=lambda each: each.rank)
    culprit = ranks * 2 // 3
    for first in range(0, ranks, RANKS_PER_NODE):
        host, base = f"node{first // RANKS_PER_NODE:03}", random.randrange(10_000, 30_000)
        top = moved(launcher, host, base)
        main = replace(top.threads[0], syscall=replace(top.threads[0].syscall, pid=base + 1))
        members = [
            moved(late if rank == culprit else waiting, host, pid, parent=top.id, rank=rank, world_size=ranks)
            for pid, rank in enumerate(range(first, min(first + RANKS_PER_NODE, ranks)), base + 1)
        ]
        node = replace(real, processes=(replace(top, threads=(main,)), *members), goals=(main.id,))
        (folder / host).mkdir(parents=True)
        report = Diagnosis(verdict="unknown", trigger=node.trigger, findings=(), snapshot=node)
        (folder / host / "report.json").write_bytes(encode(report))
    return culprit


def measure(folder, *options):
    started = time.monotonic()
    with subprocess.Popen([*HANGDIAG, "analyze", *options, folder], stdout=subprocess.PIPE, text=True) as process:
        report = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    return time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ranks", type=int, nargs="*", default=[400, 4096])
    sizes, met = parser.parse_args().ranks, True
    random.seed(0)
    with tempfile.TemporaryDirectory() as name:
        real = real_snapshot(Path(name))
        print("ranks  output         wall s   CPU s      MB  lines  cause")
        for ranks in sizes:
            folder = Path(name, str(ranks))
            culprit = write_nodes(real, ranks, folder)
            for output, options in (("terminal", ()), ("and all files", ("--report-dir", f"{folder}-report"))):
                wall_s, cpu_s, megabytes, report = measure(folder, *options)
                is_right = "reentrant-lock" in report and f"rank {culprit} on node" in " ".join(report.split())
                lines, verdict = report.count("\n"), "right" if is_right else "WRONG"
                print(f"{ranks:5}  {output:13} {wall_s:7.1f} {cpu_s:7.1f} {megabytes:7.0f} {lines:6}  {verdict}")
                met &= is_right and wall_s <= TARGET_S and megabytes <= TARGET_MB and lines <= TARGET_LINES
    print(f"\n{report}")
    return not met


if __name__ == "__main__":
    sys.exit(main())

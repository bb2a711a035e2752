"""Time `hangdiag analyze` on CI logs of 10 MB and 100 MB with one dump in the middle.

Prints the best CPU time of three runs and the peak memory. Exits 1 if the dump's cause is not found.
"""

import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

DUMP = Path(__file__).resolve().parent.parent / "tests/traces/fixtures/starved/py-spy.txt"
CAUSE = "queue-wait"
STAMP = "2026-03-14T09:26:53.5897932Z "
CHATTER = (
    "[rank{rank}]: 2026-03-14 09:26:53,589 INFO [trainer.py:{small}] step {step} loss 0.{small} lr 3e-05 (0.{rank}s)",
    "tests/test_models.py::test_shape[{step}] \x1b[32mPASSED\x1b[0m \x1b[32m[ {rank}%]\x1b[0m",
    "Epoch {rank}:  4{rank}%|████▍     | {step}/100000 [12:{rank}1<15:02,  1.87it/s]",
    "#{rank} {small}.4 Downloading wheel-{step}.whl ({small} kB) from Thread-{rank} to <Cache at 0x7f3a{small}c0>",
)


def write_log(path: Path, megabytes: int) -> None:
    numbers = random.Random(0)
    block = "".join(
        STAMP + numbers.choice(CHATTER).format(rank=step % 8, step=step, small=numbers.randrange(100, 999)) + "\n"
        for step in range(12_000)
    ).encode()
    block = block[: block.rindex(b"\n", 0, 1_000_000) + 1]
    with (gzip.open if path.suffix == ".gz" else open)(path, "wb") as log:
        for number in range(megabytes):
            log.write(block)
            if number == megabytes // 2:
                log.writelines(f"{STAMP}{line}\n".encode() for line in DUMP.read_text().splitlines())


def measure(path: Path) -> tuple[float, float]:
    """CPU seconds, and peak megabytes."""
    process = subprocess.Popen([sys.executable, "-m", "hangdiag", "analyze", "--json", path], stdout=subprocess.PIPE)
    output = process.stdout.read()
    _, _, usage = os.wait4(process.pid, 0)
    if CAUSE not in [finding["id"] for finding in json.loads(output)["findings"]]:
        sys.exit(f"{path.name}: did not find {CAUSE}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, megabytes in (("10MB.log", 10), ("100MB.log", 100), ("100MB.log.gz", 100)):
            path = Path(folder, name)
            write_log(path, megabytes)
            seconds, memory = min(measure(path) for _ in range(3))
            print(f"{name:14} {seconds:5.2f} s of CPU  {memory:4.0f} MB", flush=True)


if __name__ == "__main__":
    main()

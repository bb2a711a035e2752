"""Run the programs in tests/programs/gpu on a machine with a CUDA GPU, and keep their reports as fixtures.

python scripts/record_gpu_reports.py tests/fixtures/gpu
"""

import gzip
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parent.parent / "tests/programs/gpu"
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "nccl_ranks.py"]
COMMANDS = {
    "cuda_long_kernel": ["cuda_long_kernel.py"],
    "nccl_straggler": [*TORCHRUN, "straggle"],
    "nccl_mismatch": [*TORCHRUN, "mismatch"],
    "ok_cuda_training": ["ok_cuda_training.py"],
    "ok_nccl_slow_rank": [*TORCHRUN, "slow"],
}


def record(name: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        options = ["--stall", "5", "--on-stall", "kill", "--timeout", "60", "--report-dir", scratch]
        command = [sys.executable, "-m", "hangdiag", "run", *options, "--", sys.executable, *COMMANDS[name]]
        print(f"{name}: status {subprocess.run(command, cwd=PROGRAMS).returncode}", flush=True)
        if (report := Path(scratch, "report.json")).exists():
            text = report.read_text().replace(str(PROGRAMS), "/app").replace(sys.prefix, "/venv")
            host = os.uname().nodename
            text = text.replace(f'"{host}/', '"node/').replace(f'"{host}"', '"node"')
            (folder / f"{name}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.mkdir(parents=True, exist_ok=True)
    for each in sys.argv[2:] or COMMANDS:
        record(each, target)

"""Record tests/traces/fixtures by running the real tools on the hangs in tests/traces/programs.

    python scripts/record_traces.py [REGEX]    only the fixtures whose "hang/tool" matches

Needs Linux with permission to attach, the dev environment with torch, pytest-timeout and IPython, and on PATH gdb,
eu-stack, an LLDB and the pythonX.Y named below. gdb's py-bt needs an interpreter with debug information.
"""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRACES = Path(__file__).resolve().parent.parent / "tests" / "traces"
SETTLE_S = 1.5
DEADLINE_S = 180
LLDB = shutil.which("lldb-21") or "lldb"
GDB = "gdb -nx -batch -iex 'set auto-load safe-path /' -p {pid}"
PY_BT = "-ex 'source {gdb_script}' -ex 'thread apply all py-bt'"
# What a person types to follow a mutex to its owner.
MUTEX_OWNER = 'python gdb.write("(gdb) p *mutex\\n"); gdb.execute("p *mutex")'
OWNERS = " ".join(
    f"-ex 'thread {number}' -ex 'frame function ___pthread_mutex_lock' -ex '{MUTEX_OWNER}'" for number in (1, 2)
)

ATTACHING = {
    "py-spy": "py-spy dump --pid {pid}",
    "py-spy-twice": "py-spy dump --pid {pid}; py-spy dump --pid {pid}",
    "py-spy-locals": "py-spy dump --locals --pid {pid}",
    "py-spy-native": "py-spy dump --native --pid {pid}",
    "py-spy-json": "py-spy dump --json --pid {pid}",
    "py-spy-subprocesses": "py-spy dump --subprocesses --pid {pid}",
    "pystack": "pystack remote {pid}",
    "pystack-native": "pystack remote --native-all {pid}",
    "gdb": GDB + " -ex 'thread apply all bt'",
    "gdb-bt": GDB + " -ex bt",
    "gdb-py-bt": f"{GDB} {PY_BT}",
    "gdb-owners": GDB + " -ex 'thread apply all bt 8' " + OWNERS,
    "lldb": LLDB + " -b --no-lldbinit -p {pid} -o 'bt all' -o detach",
    "lldb-bt": LLDB + " -b --no-lldbinit -p {pid} -o bt -o detach",
    "eu-stack": "eu-stack -p {pid}",
    "eu-stack-verbose": "eu-stack -v -p {pid}",
    "asyncio-ps": "{python} -m asyncio ps {pid}",
    "asyncio-pstree": "{python} -m asyncio pstree {pid}",
    "sampling-dump": "{python} -m profiling.sampling dump -a {pid}",
}
SIGNALLING = {
    "faulthandler": [signal.SIGUSR1],
    "faulthandler-twice": [signal.SIGUSR1, signal.SIGUSR1],
    "interrupt": [signal.SIGINT],
    "interrupt-twice": [signal.SIGINT, signal.SIGINT],
}
PYTEST = "{python} -m pytest -p no:cacheprovider -p pytest_timeout {program} "
TORCHRUN = (
    "{python} -m torch.distributed.run --master-addr 127.0.0.1 --master-port {port} --nproc-per-node 2 {program} "
)
LAUNCHING = {
    "pytest-timeout-thread": PYTEST + "--timeout 3 --timeout-method thread",
    "pytest-timeout-signal": PYTEST + "--timeout 3",
    "pytest-timeout-short": PYTEST + "--timeout 3 --tb short",
    "pytest-faulthandler": PYTEST + "-o faulthandler_timeout=3 -o faulthandler_exit_on_timeout=true",
    "pytest-interrupt": "timeout -s INT 10 " + PYTEST,
    "ipython": "timeout -s INT 15 {python} -m IPython --no-banner --colors nocolor -c '%run {program}'",
    "torchrun-late": TORCHRUN + "late",
    "torchrun-absent": TORCHRUN + "absent",
    "torchrun-mismatch": "TORCH_DISTRIBUTED_DEBUG=DETAIL " + TORCHRUN + "mismatch",
}

# "tool@X.Y" runs the hang on that Python.
RECORDINGS = {
    "starved": """
        py-spy py-spy-twice py-spy-locals py-spy-native py-spy-json pystack pystack-native gdb-py-bt@3.12
        faulthandler@3.8 faulthandler@3.12 faulthandler@3.14 faulthandler@3.15 faulthandler-twice interrupt@3.8
        interrupt@3.13 pytest-timeout-thread pytest-timeout-signal pytest-timeout-short pytest-faulthandler
        pytest-interrupt sampling-dump@3.15 ipython""",
    "reentered": "py-spy py-spy-native pystack gdb-py-bt@3.12 faulthandler interrupt pytest-timeout-signal",
    "crossed": "py-spy py-spy-native pystack pytest-timeout-thread faulthandler",
    "gil_join": "gdb gdb-bt lldb lldb-bt eu-stack eu-stack-verbose pystack-native",
    "mutexes": "gdb-owners",
    "tracker": """
        py-spy@3.12.10 py-spy-subprocesses@3.12.10 pystack@3.12.10 faulthandler@3.12.10 gdb@3.12.10 lldb@3.12.10
        eu-stack@3.12.10""",
    "awaiting": "asyncio-ps@3.14 asyncio-pstree@3.14 asyncio-ps@3.15 asyncio-pstree@3.15",
    "await_cycle": "asyncio-ps@3.14 asyncio-pstree@3.14",
    "blocking_loop": "py-spy pystack faulthandler interrupt-twice pytest-timeout-thread",
    "interrupted_twice": "interrupt-twice",
    "busy_pool": "interrupt py-spy-subprocesses",
    "ranks": "torchrun-late torchrun-absent torchrun-mismatch",
}


def record(hang: str, tool: str, python: str, folder: Path) -> str:
    program = shutil.copy(TRACES / "programs" / f"{hang}.py", folder)
    (folder / "sitecustomize.py").write_text("import faulthandler, signal\nfaulthandler.register(signal.SIGUSR1)\n")
    environment = os.environ | {"PYTHONPATH": str(folder), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "NO_COLOR": "1"}
    if tool in LAUNCHING:
        command = LAUNCHING[tool].format(python=python, program=Path(program).name, port=free_port())
        return output_of(command, cwd=folder, env=environment)

    log = folder / "log"
    with log.open("w") as errors, hanging([python, program], env=environment, stderr=errors) as pid:
        if tool in ATTACHING:
            gdb_script = f"{Path(python).resolve()}-gdb.py"
            return output_of(ATTACHING[tool].format(pid=pid, python=python, gdb_script=gdb_script), cwd=folder)
        for number in SIGNALLING[tool]:
            (os.killpg if number == signal.SIGINT else os.kill)(pid, number)
            time.sleep(SETTLE_S)
        return log.read_text()


@contextlib.contextmanager
def hanging(command, **options):
    # A shell starts background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True, **options) as process:
        try:
            if process.stdout.readline() != b"ready\n":
                sys.exit(f"{command} ended before it hung")
            time.sleep(SETTLE_S)
            yield process.pid
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def output_of(command: str, **options) -> str:
    merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, shell=True, text=True, timeout=DEADLINE_S, **merged, **options).stdout


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def scrubbed(text: str, python: str, folder: Path) -> str:
    """Replace the recording machine's paths and name with neutral ones."""
    prefixes = output_of(f"{python} -c 'import sys; print(sys.base_prefix); print(sys.prefix)'").split()
    places = {str(folder): "/app", str(Path(python).parent.parent): "/opt/python"}
    places |= {place: "/opt/python" for prefix in prefixes for place in (prefix, os.path.realpath(prefix))}
    for place in sorted(places, key=len, reverse=True):
        text = text.replace(place, places[place])
    text = re.sub(r"(?:\.\./\.\.|~)?/[^\s\"':(]*/(?=lib/python3)", "/opt/python/", text)
    text = re.sub(r"/tmp/python-build[^/]*/|/(?:home/conda|__w)/\S*?/work/", "/build/", text)
    text = text.replace(str(Path.home()), "/home/user")
    return re.sub(rf"\b{re.escape(socket.gethostname())}\b", "node1", text)


def main() -> None:
    wanted = re.compile(sys.argv[1] if len(sys.argv) > 1 else "")
    for hang, tools in RECORDINGS.items():
        for entry in tools.split():
            tool, _, version = entry.partition("@")
            name = f"{hang}/{entry.replace('@', '-')}"
            if not wanted.search(name):
                continue
            python = shutil.which(f"python{version}") if version else sys.executable
            if python is None:
                sys.exit(f"{name} needs python{version} on PATH")
            with tempfile.TemporaryDirectory() as folder:
                text = scrubbed(record(hang, tool, python, Path(folder)), python, Path(folder))
            path = TRACES / "fixtures" / f"{name}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            print(f"{name}: {len(text.splitlines())} lines", flush=True)


if __name__ == "__main__":
    main()

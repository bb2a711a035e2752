"""Kill hangdiag or one of its collectors in the middle of a capture, many times, and check the target each time.

A third of the kills are spread over the whole command. The rest come within milliseconds of a debugger's attaching,
which is when a kill can leave a SIGSTOP or a breakpoint behind. Linux only; needs LLDB, and root or ptrace_scope=0.
"""

import argparse
import contextlib
import itertools
import os
import random
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import psutil

# Given an argument, it computes in one thread, so that even the default collector has a thread to pause.
TARGET = """
import hashlib, sys, threading
if sys.argv[1:]:
    threading.Thread(target=hashlib.pbkdf2_hmac, args=("sha1", b"", b"", 2**31 - 1), daemon=True).start()
for _ in range(20):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
print("ready", flush=True)
sys.stdin.readline()
import _ctypes, _decimal  # A breakpoint left in the dynamic loader would kill it here.
print("alive", flush=True)
__import__("os")._exit(0)
"""
CASES = [
    *itertools.product(["lldb"], ["hangdiag", "worker", "lldb-server", "guard", "every collector", "process group"]),
    *itertools.product(["pystack"], ["hangdiag", "worker", "guard", "every collector"]),
    *itertools.product(["auto"], ["hangdiag", "everything"]),
]
ATTACHED_S = {"lldb": 0.1, "pystack": 0.02, "auto": 0.0}
PATIENCE_S = 90
ROUNDS_AT_ONCE = 3  # hangdiag spends most of a round only watching.


def wait_for(condition, seconds=PATIENCE_S, pause=0.01):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


def thread_states(pid, tids=None):
    """Each thread's state and tracer."""
    states = []
    for tid in tids or os.listdir(f"/proc/{pid}/task"):
        with open(f"/proc/{pid}/task/{tid}/status") as file:
            fields = dict(line.split(":", 1) for line in file)
        states.append((fields["State"].split()[0], int(fields["TracerPid"])))
    return states


def marked(mark):
    """Live processes that descend from this round's hangdiag, wherever they have been re-parented."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("KILL_SWEEP") == mark and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def victims(hangdiag, who):
    levels = [[hangdiag]]
    with contextlib.suppress(psutil.Error):
        while levels[-1]:
            levels.append([child for parent in levels[-1] for child in children(parent)])
    levels += [[]] * 4
    collectors = [pid for level in levels[:0:-1] for pid in level]
    choices = {"guard": levels[1], "worker": levels[2], "lldb-server": levels[3], "every collector": collectors}
    return (choices | {"hangdiag": [hangdiag], "process group": [-hangdiag], "everything": [hangdiag, *collectors]})[
        who
    ]


def children(pid):
    try:
        paths = [f"/proc/{pid}/task/{tid}/children" for tid in os.listdir(f"/proc/{pid}/task")]
        return [int(child) for path in paths for child in read(path).split()]
    except OSError:
        return []


def read(path):
    with open(path) as file:
        return file.read()


def one_round(native, who, number, delay_s, from_attach):
    """What went wrong, if anything; whether the kill found the target traced; and how long hangdiag ran."""
    mark = secrets.token_hex(8)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", TARGET, *(["compute"] if native == "auto" else [])]
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(command, **pipes) as target:
        target.stdout.readline()
        watched = [os.listdir(f"/proc/{target.pid}/task")[1] if native == "auto" else target.pid]
        began = time.monotonic()
        hangdiag = subprocess.Popen(
            [sys.executable, "-m", "hangdiag", "attach", "--native", native, "--native-all", str(target.pid)],
            cwd=folder,
            env=os.environ | {"KILL_SWEEP": mark},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            if from_attach:
                wait_for(lambda: children(hangdiag.pid) or hangdiag.poll() is not None)
                wait_for(lambda: thread_states(target.pid, watched)[0][1] or hangdiag.poll() is not None, pause=0)
            wait_for(lambda: hangdiag.poll() is not None, delay_s, pause=min(delay_s / 10, 0.005))
            doomed = victims(hangdiag.pid, who) if hangdiag.poll() is None else []
            traced = bool(doomed and thread_states(target.pid, watched)[0][1])
            for pid in doomed:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
            hangdiag.wait(PATIENCE_S)
            return harm_to(target, mark), traced, time.monotonic() - began
        finally:
            target.kill()
            for process in marked(mark):
                process.kill()


def harm_to(target, mark):
    if not wait_for(lambda: not marked(mark), 20):
        return f"still running: {[process.cmdline() for process in marked(mark)]}"

    def is_free():
        return target.poll() is not None or not any(s in "Tt" or tracer for s, tracer in thread_states(target.pid))

    # A killed debugger loses its environment a moment before it lets go.
    if not wait_for(is_free, 5):
        return f"the target is stopped or traced: {set(thread_states(target.pid))}"
    try:
        output = target.communicate(b"\n", PATIENCE_S)[0]
    except subprocess.TimeoutExpired:
        return "the target did not answer"
    return None if output == b"alive\n" else f"the target ended with status {target.returncode}"


def rounds(kills):
    chance, whole_s = random.Random(0), {}
    for index, (native, who) in zip(range(kills), itertools.cycle(CASES)):
        lap = index // len(CASES)
        from_attach = lap % 3 != 2
        if not from_attach and native not in whole_s:
            whole_s[native] = one_round(native, who, 0, PATIENCE_S, from_attach=False)[2]
        delay_s = chance.random() ** 3 * ATTACHED_S[native] if from_attach else chance.random() * whole_s[native]
        yield native, who, signal.SIGTERM if lap % 4 == 3 else signal.SIGKILL, delay_s, from_attach


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    plan = list(rounds(parser.parse_args().kills))
    while_traced = harmful = 0
    with ProcessPoolExecutor(ROUNDS_AT_ONCE) as pool:
        results = [pool.submit(one_round, *each) for each in plan]
        for (native, who, number, delay_s, _), result in zip(plan, results, strict=True):
            harm, traced, _ = result.result()
            while_traced += traced
            harmful += bool(harm)
            if harm:
                print(f"{number.name} to {who} after {delay_s:.4f} s, with --native {native}: {harm}", flush=True)
    print(f"{len(plan)} kills, {while_traced} of them while the target was traced: {harmful} did harm")
    sys.exit(bool(harmful) if while_traced else "no kill met an attached debugger, so nothing was tested")


if __name__ == "__main__":
    main()

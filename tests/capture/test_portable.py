"""These run on macOS too."""

import os
import subprocess
import sys

import psutil
import pytest

from hangdiag.capture.system import lsof
from hangdiag.capture.system.portable import PortableSystem
from tests.support import need_program, started, wait_until

PARENT = """
import socket, subprocess, sys
server = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(server.getsockname())
accepted, _ = server.accept()
child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
zombie = subprocess.Popen(["true"])
print(child.pid, zombie.pid, child.stdin.fileno(), client.fileno(), accepted.fileno(), flush=True)
child.wait()
"""


@pytest.fixture
def tree():
    need_program("lsof")
    command = [sys.executable, "-c", PARENT, "--token", "hunter2"]
    with started(command, stdout=subprocess.PIPE, env=os.environ | {"RANK": "3", "API_KEY": "hunter2"}) as parent:
        numbers = [int(word) for word in parent.stdout.readline().split()]
        wait_until(lambda: psutil.Process(numbers[1]).status() == psutil.STATUS_ZOMBIE)
        yield parent.pid, *numbers


def test_processes_and_the_two_ends_of_their_pipes_and_sockets(tree):
    pid, child_pid, zombie_pid, pipe, client, accepted = tree
    system = PortableSystem()

    (parent, child, zombie), gaps = system.read_processes([pid, child_pid, zombie_pid])

    assert not gaps
    assert set(system.descendants(pid)) == {child_pid, zombie_pid}
    assert (child.parent, zombie.state) == (parent.id, "zombie")
    assert (parent.argv[-1], parent.environment.get("RANK"), parent.environment.get("API_KEY")) == ("***", "3", None)
    files = {file.fd: file for file in parent.files}
    stdin = next(file for file in child.files if file.fd == 0)
    assert (files[pipe].kind, files[pipe].mode, stdin.mode, stdin.key) == ("pipe", "w", "r", files[pipe].key)
    assert (files[client].state, files[client].peer_key) == ("connected", files[accepted].key)
    assert system.holders([stdin.key], known=[pid]) == [child_pid]


def test_counters_move_only_while_a_process_works():
    system = PortableSystem()
    with started([sys.executable, "-c", "while True: pass"]) as busy:
        before = system.counters(busy.pid)[busy.pid]
        wait_until(lambda: system.counters(busy.pid)[busy.pid].cpu_s > before.cpu_s)

    assert system.counters(busy.pid) == {}
    assert system.read_processes([busy.pid])[0] == []


def test_the_ends_of_a_macos_pipe_share_a_key():
    # Written to lsof's field format, not recorded on a Mac.
    output = "p7\0\nf3\0ar\0tPIPE\0d0xaa\0n->0xbb\0\np8\0\nf1\0aw\0tPIPE\0d0xbb\0n->0xaa\0\nf2\0aw\0tPIPE\0d0xcc\0n\0\n"

    files = lsof.parse(output)

    assert files[7][0].key == files[8][0].key != files[8][1].key

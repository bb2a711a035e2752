"""A process outside the tree is in a report only if it can hold up the job, and then only by name."""

import contextlib
import os
import subprocess

import pytest

from hangdiag.capture.observer import Observer
from tests.capture.support import blocked
from tests.support import need_program

WAIT = "\nprint('ready'); import time; time.sleep(1000)"
POLL = "\nprint('ready'); import select; select.select([fd], [], [])"


def outsiders_of(job):
    return [process for process in Observer(job.pid).look(thorough=True).processes if not process.in_tree]


@contextlib.contextmanager
def pair(folder, stranger, job, **options):
    imports = "import fcntl, os\n"
    with blocked(folder, imports + stranger, **options) as first, blocked(folder, imports + job, **options) as second:
        yield first, second


@pytest.mark.parametrize(
    ("opening", "wait"),
    [
        ("fd = os.eventfd(0)", POLL),
        ("import select; poller = select.epoll(); fd = poller.fileno()", POLL),
        ("fd = os.pidfd_open(os.getpid())", POLL),
        ("fd = os.memfd_create('same'); fcntl.flock(fd, fcntl.LOCK_EX)", WAIT),
        ("fd = os.open('gone', os.O_CREAT); os.unlink('gone'); fcntl.flock(fd, fcntl.LOCK_EX)", WAIT),
    ],
)
def test_an_equal_name_is_not_the_same_file(tmp_path, opening, wait):
    with pair(tmp_path, opening + WAIT, opening + wait) as processes:
        keys = [{f.key for f in Observer(each.pid).look().processes[0].files if f.fd > 2} for each in processes]

        assert not outsiders_of(processes[1])
    assert not keys[0] & keys[1]


@pytest.mark.parametrize("path", ["program.py", "/dev/zero"])
def test_having_the_same_file_open_is_not_enough(tmp_path, path):
    source = f"file = open({path!r})" + WAIT
    with pair(tmp_path, source, source) as (_, job):
        assert not outsiders_of(job)


def test_the_same_path_in_another_mount_namespace(tmp_path):
    if subprocess.run([need_program("unshare"), "-m", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a mount namespace")
    (tmp_path / "data").mkdir()
    hide = "import ctypes; assert not ctypes.CDLL(None).unshare(0x20000)\n"
    hide += "assert not os.system('mount --make-rprivate / && mount -t tmpfs none data')\n"
    lock = "file = open('data/a', 'w'); fcntl.flock(file, fcntl.LOCK_EX)" + WAIT
    with pair(tmp_path, hide + lock, lock) as (_, job):
        assert not outsiders_of(job)


def test_the_holder_of_a_lock_is_only_named(tmp_path):
    holder = "other, file = open('other', 'w'), open('a', 'w'); fcntl.flock(file, fcntl.LOCK_EX)" + WAIT
    waiter = "os.link('a', 'b'); file = open('b'); print('ready'); fcntl.flock(file, fcntl.LOCK_EX)"
    with pair(tmp_path, holder, waiter, env=os.environ | {"RANK": "1"}) as (stranger, job):
        (found,) = outsiders_of(job)

    assert (found.pid, found.argv, found.environment, found.threads) == (stranger.pid, (), {}, ())
    assert found.name
    assert [file.lock for file in found.files] == ["exclusive"]


def test_of_a_pipelines_processes_only_the_far_end_is_named(tmp_path):
    reading, writing = os.pipe()
    with (
        open(reading),
        open(writing, "w"),
        blocked(tmp_path, f"import os; print('ready'); os.read({reading}, 1)", pass_fds=[reading]) as job,
        blocked(tmp_path, WAIT, pass_fds=[writing]) as writer,
        blocked(tmp_path, WAIT, pass_fds=[reading]),
    ):
        (found,) = outsiders_of(job)

    assert (found.pid, found.argv) == (writer.pid, ())


def test_a_process_that_the_job_left_behind_is_read_in_full(tmp_path):
    source = """
        import subprocess
        shell = subprocess.Popen("sleep 1000 &", shell=True, stdout=subprocess.PIPE)
        shell.wait()
        print("ready")
        shell.stdout.read()
    """
    with blocked(tmp_path, source) as job:
        (found,) = outsiders_of(job)

    assert found.argv
    assert found.threads

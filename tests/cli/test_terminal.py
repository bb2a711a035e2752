"""On a real pseudo-terminal."""

import contextlib
import fcntl
import os
import select
import signal
import struct
import sys
import termios

import psutil
import pytest

from tests.cli.jobs import after_a_look, read_report
from tests.support import DEADLINE_S, HANGDIAG, started, wait_until, write_program

BOTH_WAYS = pytest.mark.parametrize("options", [[], ["--progress", "x"]], ids=["inherited", "relayed"])
COUNTS_INTERRUPTS = """
    import os, signal
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR2])
    print("listening")
    while signal.sigwait([signal.SIGINT, signal.SIGUSR2]) == signal.SIGINT:
        print("interrupted")
"""


class Terminal:
    def __init__(self, keyboard, process):
        self.keyboard, self.process, self.screen = keyboard, process, ""

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def read(self):
        with contextlib.suppress(OSError):
            while select.select([self.keyboard], [], [], 0)[0] and (data := os.read(self.keyboard, 4096)):
                self.screen += data.decode(errors="replace")
        return self.screen

    def expect(self, text):
        wait_until(lambda: text in self.read(), repr(text))

    def wait(self):
        wait_until(lambda: (self.read(), self.process.poll() is not None)[1], "the exit")
        self.read()
        return self.process.wait(DEADLINE_S)


@contextlib.contextmanager
def on_terminal(line, folder):
    keyboard, device = os.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, 123, 0, 0))
    env = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], device)
    try:
        with started(
            line, cwd=folder, env=env, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0), **streams
        ) as top:
            yield Terminal(keyboard, top)
    finally:
        os.close(keyboard)
        os.close(device)


def run_line(folder, source, *options):
    return [*HANGDIAG, "run", *options, "--", sys.executable, str(write_program(folder, source))]


@BOTH_WAYS
def test_input_works_and_output_is_not_held_back(tmp_path, options):
    source = """
        import os
        print("first line", os.isatty(1), os.get_terminal_size().columns)
        print("hello", input("name? "), os.isatty(os.open("/dev/tty", os.O_RDWR)))
    """
    with on_terminal(run_line(tmp_path, source, *options), tmp_path) as terminal:
        terminal.expect("name? ")
        terminal.type("Ada\n")

        assert terminal.wait() == 0
        assert terminal.screen == "first line True 123\r\nname? Ada\r\nhello Ada True\r\n"


@pytest.mark.slow
def test_a_prompt_is_not_ended_for_waiting(tmp_path):
    with on_terminal(run_line(tmp_path, "print('got', input('name? '))", "--stall", "0.5"), tmp_path) as terminal:
        terminal.expect("name? ")
        with pytest.raises(psutil.TimeoutExpired):
            psutil.Process(terminal.process.pid).wait(4)
        terminal.type("Ada\n")

        assert terminal.wait() == 0
        assert "got Ada" in terminal.screen


@BOTH_WAYS
def test_ctrl_c_ends_the_command_as_it_would_alone(tmp_path, options):
    with on_terminal(
        run_line(tmp_path, "import time; print('asleep'); time.sleep(1000)", *options), tmp_path
    ) as terminal:
        terminal.expect("asleep")
        terminal.type("\x03")

        assert terminal.wait() == -signal.SIGINT
        assert "KeyboardInterrupt" in terminal.screen
        assert "hangdiag:" not in terminal.screen
        assert read_report(tmp_path) is None


def test_ctrl_c_arrives_once(tmp_path):
    with on_terminal(run_line(tmp_path, COUNTS_INTERRUPTS), tmp_path) as terminal:
        terminal.expect("listening")
        terminal.type("\x03")
        terminal.expect("interrupted")
        # It takes the same road through hangdiag as a second SIGINT would, behind it.
        terminal.process.send_signal(signal.SIGUSR2)

        assert terminal.wait() == 0
        assert terminal.screen.count("interrupted") == 1
        assert read_report(tmp_path) is None


@pytest.mark.parametrize("number", [signal.SIGTERM, *([signal.SIGINT] if sys.platform == "linux" else [])])
def test_a_signal_to_hangdiag_alone_reaches_the_command_but_not_its_neighbours(tmp_path, number):
    line = run_line(tmp_path, "import time; print('asleep'); open('ready', 'w'); time.sleep(1000)")
    line[: len(HANGDIAG)] = after_a_look()
    with on_terminal(["sh", "-c", '"$@"; echo "shell saw $?"', "sh", *line], tmp_path) as terminal:
        terminal.expect("asleep")
        wait_until((tmp_path / "looked").exists, "a look")
        (supervisor,) = psutil.Process(terminal.process.pid).children()
        supervisor.send_signal(number)

        assert terminal.wait() == 0
        assert f"shell saw {128 + number}" in terminal.screen
        assert read_report(tmp_path)["trigger"] == "signal"


def test_a_signal_to_the_group_arrives_once(tmp_path):
    source = COUNTS_INTERRUPTS.replace("SIGINT", "SIGTERM")
    with on_terminal(run_line(tmp_path, source), tmp_path) as terminal:
        terminal.expect("listening")
        os.killpg(terminal.process.pid, signal.SIGTERM)
        terminal.expect("report.html")
        terminal.process.send_signal(signal.SIGUSR2)

        assert terminal.wait() == 0
        assert terminal.screen.count("interrupted\r") == 1


@pytest.mark.slow
def test_ctrl_z_suspends_the_job_and_the_pause_is_no_stall(tmp_path):
    source = """
        import itertools, os, time
        for step in itertools.count():
            print("step", step)
            time.sleep(0.05)
            if os.path.exists("finish"):
                break
    """
    line = run_line(tmp_path, source, "--stall", "3", "--on-stall", "kill")
    script = 'set -m; "$@"; echo suspended; sleep 4; (sleep 2; touch finish) & fg %1; echo "status $?"'
    with on_terminal(["bash", "-c", script, "bash", *line], tmp_path) as terminal:
        terminal.expect("step 30")
        job = [each for each in psutil.Process(terminal.process.pid).children(recursive=True) if each.name() != "cat"]
        terminal.type("\x1a")
        terminal.expect("suspended")
        wait_until(lambda: {process.status() for process in job} == {psutil.STATUS_STOPPED}, "the job to stop")

        terminal.wait()
        assert "status 0" in terminal.screen
        assert read_report(tmp_path) is None

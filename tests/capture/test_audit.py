"""What an audit rules out, on real processes."""

import subprocess
import sys

import pytest

from hangdiag.capture.observer import Observer
from tests.support import PROGRAMS, need_python, started, wait_until

VERSIONS = ["3.8", "3.10", "3.12", "3.13", "3.14", "3.14t", "3.15"]


def audited(command):
    """The command's own process, once it has printed a line and all its threads sleep."""
    with started(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
        target.stdout.readline()
        observer = Observer(target.pid)

        def asleep():
            processes = observer.look(thorough=True).processes
            is_quiet = all(each.syscall and not each.wants_gil for each in processes[0].threads)
            return processes if is_quiet else None

        return observer.audited(wait_until(asleep, "every thread to sleep"))[0]


def inert_names(process):
    return {thread.name for thread in process.threads if thread.tid in process.audit.inert}


@pytest.mark.parametrize("version", VERSIONS)
def test_only_a_thread_that_sleeps_counts_and_logs_is_inert(version):
    process = audited([need_python(version), PROGRAMS / "heartbeats.py"])

    assert len(process.threads) == 16
    assert inert_names(process) == {"inert_printer", "inert_logger", "inert_counter"}


@pytest.mark.parametrize(
    ("setup", "inert"),
    [
        (
            "log.addHandler(type('Alerts', (logging.Handler,), {'emit': os.abort})())",
            {"inert_printer", "inert_counter"},
        ),
        ("logging.getLogger('other').addFilter(os.abort)", {"inert_printer", "inert_counter"}),
        ("threading.excepthook = resource.__exit__", set()),
        ("import weakref; weakref.finalize(resource, int)", set()),
        ("import builtins; builtins.print = functools.partial(print)", set()),
    ],
)
def test_a_hook_of_the_programs_own_makes_a_heartbeat_a_possible_watchdog(setup, inert):
    process = audited([sys.executable, PROGRAMS / "heartbeats.py", setup])

    assert inert_names(process) == inert


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("setup", "handlers"),
    [
        ("import faulthandler; faulthandler.enable()", ()),
        ("signal.signal(2, print); signal.signal(15, signal.default_int_handler)", ("SIGINT", "SIGTERM")),
    ],
)
def test_pythons_own_handlers_are_told_from_the_programs(version, setup, handlers):
    process = audited([need_python(version), "-c", f"import signal; {setup}; print(flush=True); input()"])

    assert process.audit.handlers == handlers


@pytest.mark.parametrize(
    ("clause", "catches"),
    [
        ("except OSError: pass", False),
        ("finally: lock.release()", False),
        ("except BaseException: shut_down(); raise", True),
        ("except: pass", True),
        ("except (OSError, STOP): pass", True),
        ("finally: sys.exit()", True),
    ],
)
def test_a_try_that_may_stop_ctrl_c_is_found(clause, catches):
    process = audited([sys.executable, "-c", f"print(flush=True)\ntry: input()\n{clause}"])

    assert process.audit.catches_interrupt is catches


@pytest.mark.parametrize(("trap", "handles"), [(":", False), ("trap : INT", True)])
def test_a_shell_handles_ctrl_c_only_with_a_trap(trap, handles):
    process = audited(["bash", "-c", f"{trap}; (echo; cat); :"])

    assert ("SIGINT" in process.audit.handlers, process.audit.may_have_timer) == (handles, False)


@pytest.mark.parametrize(("setup", "lost"), [("pass", False), ("t = threading.Thread(); t.start(); t.join()", True)])
def test_a_thread_that_ended_is_known_however_briefly_it_lived(setup, lost):
    process = audited([sys.executable, "-c", f"import threading; {setup}; print(flush=True); input()"])

    assert process.audit.lost_threads is lost

"""Turns the signals that hangdiag receives into a queue."""

import contextlib
import os
import select
import signal
import sys
import threading

CANCELS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
PASSED_ON = (signal.SIGQUIT, signal.SIGUSR2, signal.SIGALRM, signal.SIGABRT)
_CAUGHT = (*CANCELS, *PASSED_ON, signal.SIGUSR1, signal.SIGCHLD, signal.SIGCONT)
_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_SI_KERNEL = 0x80
_WAKE = 0
_LONGEST_WAIT_S = 3600.0


def has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def _in_foreground() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


class Signals:
    """Nothing is delivered between construction and `listen`, so a fork in between cannot lose or mishandle one."""

    def __init__(self, *, shares_terminal: bool) -> None:
        self._shares_terminal = shares_terminal
        self._inherited_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _CAUGHT)
        self.inherited_ignored = {number for number in _CAUGHT if signal.getsignal(number) == signal.SIG_IGN}
        self._queue, self._queue_input = os.pipe()
        os.set_blocking(self._queue_input, False)
        signal.set_wakeup_fd(self._queue_input, warn_on_full_buffer=False)
        for number in _CAUGHT:
            signal.signal(number, lambda *_: None)

    def restore(self) -> None:
        """In a forked child: put back what hangdiag inherited."""
        signal.set_wakeup_fd(-1)
        # Python itself ignores the last two from its start.
        for number in (*_CAUGHT, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_IGN if number in self.inherited_ignored else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._inherited_mask)

    def listen(self) -> None:
        unblocked = set(_CAUGHT)
        if self._shares_terminal and sys.platform == "linux":
            # Collectors inherit this mask, so Ctrl-C cannot kill one while it has a process paused.
            unblocked -= set(_KEYBOARD)
            threading.Thread(target=self._drop_keystrokes, name="keyboard", daemon=True).start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, unblocked)

    def _drop_keystrokes(self) -> None:
        """The terminal gives Ctrl-C to the command too. What `kill` sent to hangdiag alone must still be passed on."""
        while sys.platform == "linux":
            received = signal.sigwaitinfo(_KEYBOARD)
            if received.si_code != _SI_KERNEL:
                self.wake(received.si_signo)

    def wake(self, number: int = _WAKE) -> None:
        """Make `wait` return, from any thread."""
        with contextlib.suppress(BlockingIOError):
            os.write(self._queue_input, bytes([number]))

    def wait(self, timeout_s: float) -> list[int]:
        """The signals received, in order and each once. Keystrokes that the command also got are left out."""
        # With descriptors inherited from a launcher, ours may be too high for select().
        poller = select.poll()
        poller.register(self._queue, select.POLLIN)
        if not poller.poll(1000 * min(max(timeout_s, 0), _LONGEST_WAIT_S)):
            return []
        received = [number for number in dict.fromkeys(os.read(self._queue, 4096)) if number != _WAKE]
        if self._shares_terminal and sys.platform != "linux" and _in_foreground():
            return [number for number in received if number not in _KEYBOARD]
        return received


def die_of(number: int) -> None:
    """End this process by the signal that ended the command, without a core file of our own."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # SIGKILL has no disposition.
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)

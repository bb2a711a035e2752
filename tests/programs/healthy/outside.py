"""Stands in for whoever signals a service from outside: an operator, systemd or cron."""

import os

SECONDS = 6  # For how long the programs that end by the clock look hung.


def signal_later(name, pid=None):
    """The test sends it, once hangdiag has reported the stall."""
    with open("signals_wanted", "a") as requests:
        requests.write(f"{pid or os.getpid()} SIG{name}\n")

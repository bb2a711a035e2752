import sys

import click

from hangdiag import __version__
from hangdiag.cli import options


@click.command(short_help="Show what can be collected here, and how to get the rest.")
@options.sudo_option
def doctor(sudo: bool) -> None:
    """Try each collector on a small hung program, and show what works on this machine and how to get the rest.

    It changes no setting, and uses sudo only when given --sudo.
    """
    from hangdiag.capture.doctor import advice, check_collectors, describe_machine
    from hangdiag.report.doctor import print_checks
    from hangdiag.report.terminal import capture_progress

    with capture_progress(sys.stderr, "Trying each collector"):
        checks = check_collectors(sudo=sudo)
    print_checks(f"hangdiag {__version__} on {describe_machine()}", checks, advice(checks), sys.stdout)

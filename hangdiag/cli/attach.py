import gc
import sys
from typing import Any

import click

from hangdiag.cli import options
from hangdiag.watch.settings import Settings


def _read_pid(context: click.Context, _: click.Parameter, text: str | None) -> int | None:
    if context.resilient_parsing or text is None:
        return None
    if not (text.isdecimal() and int(text)):
        raise click.ClickException(f"{text!r} is not a process id; find the job's with `pgrep -fl python`")
    return int(text)


@click.command(
    short_help="Diagnose a running process and its children. Never ends them.",
    epilog="Exit status: 0 no finding; 1 a finding; 2 bad usage or an unreadable process; 125 hangdiag failed.",
)
@options.switch("watch", "Wait for a stall first.")
@options.stall_option
@options.json_option
@options.capture_options
@click.option("--ray", metavar="ADDRESS", help="In place of a PID, every node of a Ray cluster: auto or HOST:PORT.")
@click.argument("pid", callback=_read_pid, required=False)
@click.pass_context
def attach(
    context: click.Context, /, pid: int | None, ray: str | None, watch: bool, as_json: bool, **settings: Any
) -> None:
    """Say what a running process, with everything below it, is waiting for. It is left running.

    \b
      hangdiag attach 4100
      hangdiag attach --watch --stall 5m 4100
      hangdiag attach --ray auto
    """
    if not watch:
        gc.disable()  # One look makes many objects and next to no cycles, and then we exit.
    from hangdiag.report.stored import encode
    from hangdiag.watch.attach import BadTarget, diagnose_running

    stream = None if as_json else sys.stdout
    try:
        if pid is not None and ray is None:
            diagnosis = diagnose_running(pid, Settings(**settings), stream, wait_for_stall=watch)
        elif ray is not None and pid is None:
            from hangdiag.integrations.ray_cluster import diagnose_cluster

            diagnosis = diagnose_cluster(ray, Settings(**settings), stream, wait_for_stall=watch)
        else:
            raise click.UsageError("give either a PID or --ray ADDRESS, as in: hangdiag attach 4100")
    except BadTarget as error:
        raise click.ClickException(str(error)) from None
    if as_json:
        click.echo(encode(diagnosis).rstrip())
    context.exit(1 if diagnosis.findings else 0)

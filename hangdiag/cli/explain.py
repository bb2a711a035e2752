from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from hangdiag.cli import options

if TYPE_CHECKING:
    from hangdiag.diagnose import Signature


def _complete_id(_context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    from hangdiag.diagnose import catalogue

    return [rule.id for rule in catalogue() if rule.id.startswith(start)]


@click.command(short_help="List the kinds of hang, or explain one.")
@options.rules_option
@click.argument("finding_id", metavar="[ID]", required=False, shell_complete=_complete_id)
def explain(finding_id: str | None, signatures: tuple[Signature, ...]) -> None:
    """List every kind of hang that hangdiag can name, or explain the one with this ID.

    \b
      hangdiag explain
      hangdiag explain pipe-full
    """
    import difflib

    from hangdiag.diagnose import catalogue
    from hangdiag.report.explain import print_catalogue, print_rule

    rules = {rule.id: rule for rule in catalogue(signatures)}
    if finding_id is None:
        print_catalogue(tuple(rules.values()), sys.stdout)
    elif finding_id in rules:
        print_rule(rules[finding_id], sys.stdout)
    else:
        near = difflib.get_close_matches(finding_id, rules) or [name for name in rules if finding_id in name]
        hint = f"did you mean {' or '.join(near[:3])}? " if near else ""
        raise click.ClickException(f"no finding has the id {finding_id!r}; {hint}`hangdiag explain` lists them all")

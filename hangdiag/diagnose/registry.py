"""Every built-in rule: one file in rules/ for each id, in Python or in TOML."""

import importlib
import pkgutil
from collections.abc import Sequence
from functools import cache
from importlib import resources
from typing import get_args

from hangdiag.diagnose import rules
from hangdiag.diagnose.matching.rule import Group, Rule
from hangdiag.diagnose.matching.toml_rules import Signature, parse_signatures


@cache
def _built_in() -> tuple[Rule, ...]:
    modules = [
        importlib.import_module(f"{rules.__name__}.{each.name}") for each in pkgutil.iter_modules(rules.__path__)
    ]
    found = {each.id: each for module in modules for each in vars(module).values() if isinstance(each, Rule)}
    for file in resources.files(rules).iterdir():
        if file.name.endswith(".toml"):
            found |= {each.id: each for each in parse_signatures(file.read_text(encoding="utf-8"), file.name)}
    order = get_args(Group)
    return tuple(
        sorted(
            found.values(),
            key=lambda each: (order.index(each.group), each.family or each.id, bool(each.family), each.id),
        )
    )


def catalogue(signatures: Sequence[Signature] = ()) -> tuple[Rule, ...]:
    """A user's signature replaces the built-in rule that has its id."""
    return tuple({each.id: each for each in (*_built_in(), *signatures)}.values())

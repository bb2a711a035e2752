"""Every built-in rule: one file in rules/ for each id, and the known bugs that libraries' files declare."""

import importlib
import pkgutil
from collections.abc import Sequence
from functools import cache
from typing import get_args

from hangdiag.diagnose import rules
from hangdiag.diagnose.matching.rule import Group, Rule
from hangdiag.diagnose.matching.toml_rules import Signature, rule_from
from hangdiag.libraries import LIBRARIES


@cache
def _built_in() -> tuple[Rule, ...]:
    modules = [
        importlib.import_module(f"{rules.__name__}.{each.name}") for each in pkgutil.iter_modules(rules.__path__)
    ]
    found = {each.id: each for module in modules for each in vars(module).values() if isinstance(each, Rule)}
    for name, library in LIBRARIES.items():
        found |= {each.id: each for each in (rule_from(keys, name) for keys in library.known_bugs)}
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

"""Sets of ranks as text: "0-6, 9"."""

import re
from collections.abc import Iterable
from itertools import groupby

MAX_RANKS = 1 << 20


def fold_ranks(ranks: Iterable[int]) -> str:
    numbered = enumerate(sorted(set(ranks)))
    runs = ([rank for _, rank in run] for _, run in groupby(numbered, key=lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def unfold_ranks(text: str) -> list[int]:
    bounds = ((int(first), int(last or first)) for first, last in re.findall(r"(\d{1,7})(?:-(\d{1,7}))?", text))
    return [rank for first, last in bounds for rank in range(first, min(last, MAX_RANKS) + 1)]

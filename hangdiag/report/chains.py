"""Choose what to draw of a long chain or a long rank table."""

from collections.abc import Sequence

from hangdiag.model import RankRow, Step


def cycle_start(chain: Sequence[Step]) -> Step | None:
    """The step that the last one points back to."""
    return next((step for step in chain if step.thread == chain[-1].next), None)


def abridge(chain: Sequence[Step], limit: int) -> list[Step | int]:
    """At most `limit` steps, with the length of each run that is left out."""
    if len(chain) <= limit:
        return list(chain)
    start = cycle_start(chain)
    causes = [index for index, step in enumerate(chain) if step.is_cause]
    by_importance = [0, len(chain) - 1, *([chain.index(start)] if start else []), *causes, *range(len(chain))]
    kept = sorted(list(dict.fromkeys(by_importance))[:limit])
    shown: list[Step | int] = []
    for previous, index in zip([-1, *kept], kept, strict=False):
        if index - previous > 1:
            shown.append(index - previous - 1)
        shown.append(chain[index])
    return shown


def telling_rows(rows: Sequence[RankRow], limit: int) -> tuple[list[RankRow], int]:
    """The largest group, the culprits and then the odd ones out, and how many ranks that leaves out."""
    if not rows:
        return [], 0
    largest = max(rows, key=lambda row: row.count)
    chosen = set(sorted(rows, key=lambda row: (row is not largest, not row.is_cause, row.count))[:limit])
    return [row for row in rows if row in chosen], sum(row.count for row in rows if row not in chosen)

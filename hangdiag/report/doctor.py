"""The table that `hangdiag doctor` prints."""

from collections.abc import Sequence
from typing import TextIO

from hangdiag.model import Gap
from hangdiag.report.console import Line, Span, prose_spans, show, width_of, wrap

Row = tuple[str, str, Gap | None, Gap | None]  # The source, what it gives, and its gap under `run` and under `attach`.
_COLUMN = 13


def print_checks(heading: str, rows: Sequence[Row], advice: Sequence[str], stream: TextIO) -> None:
    width = width_of(stream)
    lines: list[Line] = [*wrap(prose_spans(heading), width), []]
    lines.append([Span("".join(title.ljust(_COLUMN) for title in ("source", "run", "attach", "gives")), "bold")])
    sources: dict[str, dict[str, None]] = {}
    remedies: dict[str, str] = {}
    for source, gives, *gaps in rows:
        cells = [
            Span(gap.reason.ljust(_COLUMN), "red") if gap else Span("works".ljust(_COLUMN), "green") for gap in gaps
        ]
        lines.append([Span(source.ljust(_COLUMN)), *cells, Span(gives)])
        for gap in filter(None, gaps):
            sources.setdefault(gap.detail, {})[source] = None
            remedies[gap.detail] = max(remedies.get(gap.detail, ""), gap.remedy or "", key=len)
    for detail, remedy in remedies.items():
        lines += [[], *wrap([Span(", ".join(sources[detail]) + ": ", "bold"), *prose_spans(f"{detail}.")], width)]
        lines += wrap(prose_spans(remedy), width, [Span("  ")]) if remedy else []
    for paragraph in advice:
        lines += [[], *wrap(prose_spans(paragraph), width)]
    show(lines, stream)

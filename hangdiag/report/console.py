"""Styled lines: wrap them, and write them in colour to a terminal or as plain text anywhere else."""

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TextIO

from hangdiag.report.escaping import log_line, prose, split_code

PLAIN_WIDTH = 120
_NARROWEST = 40


class Span(NamedTuple):
    text: str  # Printable.
    style: str = ""  # In rich's notation.


Line = list[Span]


def prose_spans(text: str, style: str = "") -> Line:
    return [Span(f"`{piece}`", "cyan") if code else Span(piece, style) for piece, code in split_code(prose(text))]


def wrap(
    spans: Iterable[Span], width: int, first: Sequence[Span] = (), rest: Sequence[Span] | None = None
) -> list[Line]:
    """Break at spaces only, so that a path or a command in backticks can still be copied."""
    rest = [Span(" " * _length(first))] if rest is None else rest
    lines = [list(first)]
    for index, (space, word) in enumerate(_words(spans)):
        if index and _length(lines[-1]) + len(space) + _length(word) > width:
            lines.append([*rest, *word])
        else:
            lines[-1] += [Span(space), *word]
    return lines


def _words(spans: Iterable[Span]) -> list[tuple[str, Line]]:
    """Each word with the space before it. A word may change style part way."""
    words: list[tuple[str, Line]] = [("", [])]
    for span in spans:
        for token in re.findall(r"`[^`]{1,70}`| +|[^ ]+", span.text):
            if not token.isspace():
                words[-1][1].append(Span(token, span.style))
            elif words[-1][1]:
                words.append((token, []))
    return [(space, word) for space, word in words if word]


def _length(spans: Iterable[Span]) -> int:
    return sum(len(span.text) for span in spans)


def as_text(lines: Iterable[Line]) -> str:
    return "".join(log_line(_joined(line)) + "\n" for line in lines)


def _joined(line: Line) -> str:
    return "".join(span.text for span in line).rstrip()


def is_styled(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def encoding_of(stream: TextIO) -> str:
    return stream.encoding or "utf-8"


def width_of(stream: TextIO) -> int:
    with contextlib.suppress(OSError):
        return max(_NARROWEST, min(os.get_terminal_size(stream.fileno()).columns or PLAIN_WIDTH, PLAIN_WIDTH))
    return PLAIN_WIDTH


def write(text: str, stream: TextIO) -> None:
    """One write, so that the job's own output is unlikely to land in the middle."""
    stream.write(text.encode(encoding_of(stream), "backslashreplace").decode(encoding_of(stream)))
    stream.flush()


def show(lines: Iterable[Line], stream: TextIO) -> None:
    write(_coloured(lines) if is_styled(stream) else as_text(lines), stream)


def _coloured(lines: Iterable[Line]) -> str:
    from rich.console import Console
    from rich.text import Text

    console = Console(force_terminal=True, color_system="standard", soft_wrap=True)
    with console.capture() as captured:
        for line in lines:
            inert = log_line(_joined(line))
            console.print(Text.assemble(*line) if inert == _joined(line) else Text(inert))
    return captured.get()

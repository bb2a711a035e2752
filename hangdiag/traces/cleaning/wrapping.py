"""Join again the lines that a terminal or a mail program broke."""

import re
from collections import Counter
from itertools import pairwise

from hangdiag.traces.cleaning.prefixes import prefix_length
from hangdiag.traces.cleaning.records import PLAIN_RECORD, RECORD

_NARROWEST = 40
_USUAL_WIDTHS = (72, 79, 80, 100, 120, 132, 160)
_MOST_PIECES = 60
_FILE_START = re.compile(r'(?:\(\w+\) )?File(?:$| ")')
_WHOLE_FRAME = re.compile(r'(?:\(\w+\) )?File "[^"]*", (?:line [^ ]+ )?in \S')
_LOG_START = re.compile(r"\[[EWIF]\d{0,4} ")


def unwrap_terminal(lines: list[str]) -> list[str]:
    """A terminal breaks every line at one width, in the middle of a word or not."""
    width = _width(lines)
    if width is None:
        return lines
    joined: list[str] = []
    last, pieces = "", 0
    for line in lines:
        # A space in the last column is lost when trailing spaces are trimmed.
        is_full = len(last) == width or (len(last) == width - 1 and _is_unfinished(joined[-1]))
        if is_full and pieces < _MOST_PIECES and _goes_on(joined[-1], line):
            joined[-1] += line if len(last) == width else f" {line}"
            pieces += 1
        else:
            joined.append(line)
            pieces = 0
        last = line
    return joined


def mend_frames(lines: list[str]) -> list[str]:
    """Word wrapping leaves no common width, but a `File` line shows by itself when it is not whole."""
    mended: list[str] = []
    index = 0
    while index < len(lines):
        line, used = lines[index], 1
        if _FILE_START.match(line.lstrip()) and not _WHOLE_FRAME.match(line.lstrip()):
            whole = line
            for count, piece in enumerate(lines[index + 1 : index + 5], 2):
                if _opens_record(piece):
                    break
                whole = whole.rstrip() + ("" if whole.count('"') == 1 else " ") + piece.lstrip()
                if _WHOLE_FRAME.match(whole.lstrip()):
                    line, used = whole, count
                    break
        mended.append(line)
        index += used
    return mended


def _width(lines: list[str]) -> int | None:
    """The length that no line of a dump exceeds, if lines of that length go on in the next."""
    lengths = Counter(len(line) for line in lines if len(line) >= _NARROWEST)
    if not lengths:
        return None
    width = 0
    for line in sorted(lines, key=len, reverse=True)[:2000]:
        if len(line) >= _NARROWEST and _opens_record(line):
            width = len(line)
            break
    # Only source lines, or the middles of long lines, may have been long enough to reach the edge.
    usual = (each for each in _USUAL_WIDTHS if each >= width and lengths[each] and each == max(lengths))
    width = next(usual, width)
    if not width:
        return None
    broken = [line for line, after in pairwise(lines) if len(line) == width and _goes_on(line, after)]
    is_wrapped = len(set(broken)) > 1 or any(width in _USUAL_WIDTHS or _is_unfinished(line) for line in broken)
    return width if is_wrapped else None


def _goes_on(line: str, after: str) -> bool:
    if not after.strip() or _opens_record(after):
        return False
    if (length := prefix_length(after)) and length == prefix_length(line):
        return False
    # The source under a frame is indented.
    return not (after.startswith("    ") and _WHOLE_FRAME.search(line[:2000]))


def _opens_record(line: str) -> bool:
    text = line[prefix_length(line) :].strip()
    return bool(RECORD.search(text, 0, 200) or PLAIN_RECORD.match(text) or _LOG_START.match(text))


def _is_unfinished(line: str) -> bool:
    text = line[prefix_length(line) :].strip()
    return text.count("(") > text.count(")") or bool(_FILE_START.match(text) and not _WHOLE_FRAME.match(text))

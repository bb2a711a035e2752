"""Tracebacks that tools redraw with source around each frame: pytest's reports, IPython and notebooks, rich."""

import re

from hangdiag.normalise.frames import python_frame
from hangdiag.traces.dumps import Stack, kept, kept_source
from hangdiag.traces.formats.exceptions import CHAIN_MARKS, exception_name, join_chain, set_raised
from hangdiag.traces.formats.reader import Reader, is_pointer

_PATH = r"(?P<file>(?:[A-Za-z]:)?[^\s:\"'(]{1,500}\.pyx?|<[^>]{1,100}>)"
_PYTEST_TITLE = re.compile(r"_{3,200} (?:ERROR at (?:setup|teardown) of )?(\S.{0,300}?) _{3,200}$")
_PYTEST_PLACE = re.compile(rf"{_PATH}:(?P<line>\d{{1,9}}):(?: in (?P<function>[\w<>]+)| (?P<raised>[A-Z]\w+))?$")
_DEFINITION = re.compile(r"(?:async )?def (\w+)\(")
_CALL = re.compile(r"(?:> +)?(?:[\w, ]{1,100} = |return |await )?[\w.]{1,200}\(.*\)")
_NOT_SOURCE = re.compile(r"\w+ {2,}= |_ _ _")

_NOTEBOOK_HEADER = re.compile(r"(?:[\w.]{1,200} +|╭─+ )Traceback \(most recent call last\)(?: ─+╮)?$")
_NOTEBOOK_PLACES = (
    re.compile(rf"File {_PATH}:(?P<line>\d{{1,9}})(?:, in (?P<function>[\w.<>]+)|$)"),
    re.compile(r"(?:Cell|Input) (?P<file>In ?\[\d+\]),(?: line (?P<line>\d{1,9}))?,?(?: in (?P<function>[\w.<>]+))?"),
    re.compile(rf"│? ?{_PATH}(?::(?P<line>\d{{1,9}}))? in (?P<function>[\w.<>]+)"),
)
_FOLDED_PLACE = re.compile(r"(?:[A-Za-z]:)?[/\\]\S{1,500}(?: in)?")
_MARKED_SOURCE = re.compile(r"(?:-{1,6}>|│? ?❱) *(?P<line>\d{1,9}) [ │]*(?P<source>.*)")
_NUMBERED_SOURCE = re.compile(r"\d{1,9}(?: |$)|\(\.\.\.\)|[│╰]")


class _Redrawn(Reader):
    is_chained = False

    def begin(self, test: str | None = None) -> Stack:
        if self.is_chained and self._dump:
            self._stack = Stack()
        else:
            dump = self.new_dump("traceback")
            dump.test = test and kept(test)
            self._stack = self.new_stack(dump, Stack(is_main=True))
        self.is_chained = False
        return self._stack

    def end(self, raised: str | None) -> None:
        if self._stack and self._dump:
            set_raised(self._stack, raised)
            if self._stack is not self._dump.stacks[0]:
                self._dump.stacks[0] = join_chain(self._dump.stacks[0], self._stack)
        self._stack = None


class PytestReader(_Redrawn):
    """In the long style a frame's place comes after its source and the exception; in the short style, before."""

    _test: str | None = None
    _function: str | None = None
    _source: str | None = None
    _raised: str | None = None
    _is_short = _wants_source = False

    def read(self, line: str) -> bool:
        text = line.strip()
        if title := _PYTEST_TITLE.match(text):
            self._test, self._stack, self.is_chained = title[1], None, False
            self._function = self._source = self._raised = None
        elif place := _PYTEST_PLACE.match(text):
            self._add(place)
        elif text.startswith(CHAIN_MARKS):
            self.is_chained = True
            self._function = self._raised = None
            return False
        elif text and not is_pointer(line):
            return self._read_detail(text)
        else:
            return False
        return True

    def _add(self, place: re.Match[str]) -> None:
        stack = self._stack or self.begin(self._test)
        self._is_short = self._wants_source = bool(place["function"])
        is_code = self._function or _CALL.fullmatch(self._source or "")  # Its `def` may have been cut off.
        source = kept_source(self._source) if self._source and is_code and not self._is_short else None
        function = place["function"] or self._function or "??"
        stack.add(python_frame(function, place["file"], int(place["line"]), source), inner=True)
        if place["raised"]:
            self.end(self._raised if place["raised"] == "Failed" and self._raised else place["raised"])
        self._function = self._source = self._raised = None

    def _read_detail(self, text: str) -> bool:
        wanted, self._wants_source = self._wants_source, False
        if text.startswith("_ _ _"):
            self._is_short, self._function = False, None
        elif self._stack and wanted:
            self._stack.set_source(text, inner=True)
        elif raised := exception_name(text):
            self._raised = self._raised or raised
            if not (self._stack and self._is_short):
                return False
            self.end(raised)
        elif not self._raised and not _NOT_SOURCE.match(text):
            if self._function is None and (definition := _DEFINITION.match(text)):
                self._function = definition[1]
            self._source = text
        return self._stack is not None and not text.startswith(("File ", "Traceback", "~~", "--", "==", "++"))


class NotebookReader(_Redrawn):
    _folded = ""  # The start of a place that rich went on with in the box's next row.

    def _unfolded(self, text: str) -> str:
        begun, self._folded = self._folded, ""
        row = text.strip("│ ") if text.startswith("│") else ""
        if not row or "│" in row or row.startswith("❱"):
            return text
        whole = f"{begun} {row}" if begun.endswith(" in") or f"{row} ".startswith("in ") else begun + row
        if _FOLDED_PLACE.fullmatch(whole):
            self._folded = whole
        return f"│ {whole.strip()}" if begun else text

    def read(self, line: str) -> bool:
        text = self._unfolded(line.strip())
        if _NOTEBOOK_HEADER.match(text):
            self.begin()
        elif text.startswith(CHAIN_MARKS):
            self.is_chained = True
            return False
        elif place := next(filter(None, (pattern.match(text) for pattern in _NOTEBOOK_PLACES)), None):
            if self._stack is None and not text.startswith(("File ", "Cell ", "│")) and "(" not in text:
                return False
            file = f"<ipython {place['file']}>" if place["file"].endswith("]") else place["file"]
            function = "<module>" if (place["function"] or "<cell").startswith("<cell") else place["function"]
            (self._stack or self.begin()).add(python_frame(function, file, int(place["line"] or 0)), inner=True)
        elif self._stack is None or not self._stack.python:
            return False
        elif marked := _MARKED_SOURCE.match(text):
            frame, source = self._stack.python[0], kept_source(marked["source"].rstrip("│"))
            self._stack.python[0] = python_frame(frame.function, frame.file, int(marked["line"]), source)
        elif raised := exception_name(text):
            self.end(raised)
        else:
            return bool(_NUMBERED_SOURCE.match(text))
        return True

"""Recognise well-known waits by their frames. The table is vocabulary.toml."""

import pkgutil
from collections.abc import Sequence
from functools import cache
from itertools import takewhile

import msgspec

from hangdiag.diagnose import patterns
from hangdiag.model import Frame, Kind


class Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    kind: Kind
    frames: tuple[str, ...]
    what: str | None = None
    within: int = 6
    native: bool = False
    retries: bool = False
    idle: bool = False
    text: bool = False


@cache
def _entries() -> tuple[Entry, ...]:
    text = pkgutil.get_data("hangdiag.diagnose", "vocabulary.toml") or b""
    return msgspec.toml.decode(text, type=dict[str, tuple[Entry, ...]])["entry"]


class Vocabulary:
    def __init__(self, *, is_text: bool = False) -> None:
        self._entries = [entry for entry in _entries() if is_text or not entry.text]
        self._known: dict[tuple[object, ...], Entry | None] = {}  # Most threads of a large job are in the same place.

    def recognise(self, frames: Sequence[Frame] | None, *, native: bool) -> Entry | None:
        top = list(takewhile(lambda frame: frame.origin != "user", (frames or ())[:40]))
        key = (native, *((frame.module, frame.function) for frame in top))
        if key not in self._known:
            candidates = (entry for entry in self._entries if entry.native == native)
            self._known[key] = next(
                (each for each in candidates if patterns.has(top[: each.within], *each.frames)), None
            )
        return self._known[key]

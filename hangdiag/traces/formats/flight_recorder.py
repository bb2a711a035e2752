"""PyTorch's Flight Recorder: one rank's most recent collectives."""

import io
import pickle
import re
from typing import Annotated, NoReturn

import msgspec

from hangdiag.model import Collective, Frame, Process, Snapshot
from hangdiag.normalise.frames import python_frame

_FINISHED_KEPT = 32
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_DUMP = re.compile(rb'(?:\x80[\x02-\x05]|\s*\{\s*").*(?:pg_config|profiling_name|collective_seq_id)', re.DOTALL)
# A pickle can use one list in many places, so a small file may stand for a huge document.
_Shapes = Annotated[tuple[Annotated[tuple[int, ...], msgspec.Meta(max_length=64)], ...], msgspec.Meta(max_length=4096)]
_MOST_ENTRIES = 20_000
_NAME = re.compile(r"(?:(?P<backend>\w+):)?(?P<operation>\S*)(?: \d+(?:->|<-)(?P<peer>\d{1,9}))?")


class _Frame(msgspec.Struct):
    name: str
    filename: str
    line: int


class _Entry(msgspec.Struct):
    profiling_name: str
    process_group: tuple[str, ...] | str = "0"  # Its name, then its description.
    collective_seq_id: int | None = None
    seq_id: int | None = None  # Before PyTorch 2.4.
    p2p_seq_id: int | None = None
    is_p2p: bool = False
    input_sizes: _Shapes | None = None
    input_dtypes: tuple[str, ...] | None = None
    state: str = ""
    retired: bool = False
    frames: Annotated[tuple[_Frame, ...], msgspec.Meta(max_length=4096)] = ()


class _Group(msgspec.Struct):
    ranks: str | tuple[int, ...] = ()


class _Document(msgspec.Struct):
    entries: Annotated[list[_Entry], msgspec.Meta(max_length=_MOST_ENTRIES)]
    pg_config: dict[str, _Group] = {}


class _DataUnpickler(pickle._Unpickler):
    """The pure-Python one, since the other allocates whatever size a file's memo index asks for."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, and a dump holds only plain data")


def is_dump(head: bytes) -> bool:
    return bool(_DUMP.match(head))


def read_dump(data: bytes) -> tuple[Collective, ...]:
    """From JSON or a pickle; no code in it is run. Raises ValueError if it is no dump."""
    try:
        document = _DataUnpickler(io.BytesIO(data)).load() if _PICKLE.match(data) else msgspec.json.decode(data)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ValueError(
            f"not a Flight Recorder dump: {error or 'it is cut short'}; give the file as PyTorch wrote it"
        ) from None
    return collectives_from(document)


def recent(entries: tuple[Collective, ...]) -> tuple[Collective, ...]:
    """The unfinished ones, and the last few of each group."""
    latest = {entry.group: index for index, entry in enumerate(entries) if entry.peer is None}
    first = len(entries) - _FINISHED_KEPT
    return tuple(
        entry
        for index, entry in enumerate(entries)
        if index >= first or not entry.finished or latest.get(entry.group) == index
    )


def snapshot_of(data: bytes, path: str) -> Snapshot:
    """A dump does not say whose it is, but PyTorch ends its name with the rank."""
    entries = recent(read_dump(data))
    if not (numbered := re.search(r"(\d{1,7})\D*$", path.rpartition("/")[2])):
        raise ValueError("a Flight Recorder dump needs its rank at the end of its file name, as in trace_3")
    rank = int(numbered[1])
    return Snapshot(trigger="text", processes=(Process(id=f"recorder/rank-{rank}", rank=rank, collectives=entries),))


def collectives_from(document: object) -> tuple[Collective, ...]:
    """Oldest first, from a dump already decoded from JSON or a pickle. Raises ValueError if it is no such dump."""
    if isinstance(document, dict) and "pg_config" in document:
        document = {"entries": [], **document}  # A rank that has run no collective writes no entries.
    try:
        dump = msgspec.convert(document, _Document, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"not a Flight Recorder dump: {error}") from error
    members = {name: _ranks(group) for name, group in dump.pg_config.items()}
    return tuple(_collective(entry, members) for entry in dump.entries)


def _ranks(group: _Group) -> tuple[int, ...] | None:
    """gloo lists none."""
    return tuple(map(int, re.findall(r"\d{1,9}", group.ranks)) if isinstance(group.ranks, str) else group.ranks) or None


def _collective(entry: _Entry, members: dict[str, tuple[int, ...] | None]) -> Collective:
    name = _NAME.match(entry.profiling_name)
    assert name  # Every part of the pattern is optional.
    group = entry.process_group if isinstance(entry.process_group, str) else next(iter(entry.process_group), "0")
    sequence = entry.p2p_seq_id if entry.is_p2p else entry.collective_seq_id
    return Collective(
        operation=name["operation"],
        group=group,
        members=members.get(group),
        sequence=entry.seq_id if sequence is None else sequence,
        sizes=entry.input_sizes,
        dtypes=entry.input_dtypes,
        peer=int(name["peer"]) if name["peer"] else None,
        # gloo never moves an entry on from "scheduled".
        finished=entry.state == "completed" or (entry.retired and name["backend"] == "gloo"),
        caller=_caller(entry),
    )


def _caller(entry: _Entry) -> Frame | None:
    frames = (python_frame(frame.name, frame.filename, frame.line) for frame in entry.frames)
    return next((frame for frame in frames if frame.origin == "user"), None)

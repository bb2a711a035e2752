"""PyTorch's Flight Recorder: one rank's most recent collectives."""

import re

import msgspec

from hangdiag.model import Collective

_NAME = re.compile(r"(?:(?P<backend>\w+):)?(?P<operation>\S*)(?: \d+(?:->|<-)(?P<peer>\d{1,9}))?")


class _Entry(msgspec.Struct):
    profiling_name: str
    process_group: tuple[str, ...] | str = "0"  # Its name, then its description.
    collective_seq_id: int | None = None
    seq_id: int | None = None  # Before PyTorch 2.4.
    p2p_seq_id: int | None = None
    is_p2p: bool = False
    input_sizes: tuple[tuple[int, ...], ...] | None = None
    input_dtypes: tuple[str, ...] | None = None
    state: str = ""
    retired: bool = False


class _Group(msgspec.Struct):
    ranks: str | tuple[int, ...] = ()


class _Document(msgspec.Struct):
    entries: list[_Entry]
    pg_config: dict[str, _Group] = {}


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
    )

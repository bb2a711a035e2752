"""Which function works out which wait. Each module in this folder registers its own."""

from collections.abc import Callable

from hangdiag.diagnose.index.snapshot_index import SnapshotIndex
from hangdiag.model import Kind, Thread, Wait

Finder = Callable[[SnapshotIndex, Thread], Wait]
FINDERS: dict[Kind | str, Finder] = {}


def explains(subject: Kind | str) -> Callable[[Finder], Finder]:
    """For a kind of wait that a library's file names, or for the tasks of a runtime such as "asyncio"."""
    return lambda finder: FINDERS.setdefault(subject, finder)

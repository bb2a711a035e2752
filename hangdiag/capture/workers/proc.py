"""The few /proc files that workers read."""

from __future__ import annotations

import os
from typing import NamedTuple


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str
    offset: int
    file_id: str
    path: str


class Turns(NamedTuple):
    """A thread's turns on a core."""

    ran_ns: int
    waited_ns: int
    number: int


def available() -> bool:
    return os.path.exists("/proc/self/status")


def text(pid: int, name: str) -> str:
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return os.fsdecode(file.readall())


def status(pid: int, tid: int | None = None) -> dict[str, str]:
    lines = text(pid, f"task/{tid or pid}/status").split("\n")
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def tids(pid: int) -> list[int]:
    return [int(name) for name in os.listdir(f"/proc/{pid}/task")]


def start_ticks(pid: int) -> str:
    """Tells a process from a later one with its pid."""
    return _stat_field(pid, 22)


def stack_start(pid: int) -> str:
    """Changes at an exec, and when the process dies."""
    return _stat_field(pid, 28)


def user_ticks(pid: int, tid: int) -> int:
    return int(_stat_field(pid, 14, f"task/{tid}/stat"))


def turns(pid: int, tid: int) -> Turns:
    return Turns(*map(int, text(pid, f"task/{tid}/schedstat").split()))


def _stat_field(pid: int, number: int, name: str = "stat") -> str:
    return text(pid, name).rpartition(")")[2].split()[number - 3]


def mappings(pid: int) -> list[Mapping]:
    found = []
    for line in text(pid, "maps").split("\n")[:-1]:
        span, permissions, offset, device, inode, *path = line.split(maxsplit=5)
        start, end = span.split("-")
        found.append(
            Mapping(int(start, 16), int(end, 16), permissions, int(offset, 16), f"{device} {inode}", "".join(path))
        )
    return found


def local_path(pid: int, path: str) -> str | None:
    """Where we can open a file that the process has mapped: it may have another root, or the file may be deleted."""
    if path.endswith(" (deleted)"):
        return f"/proc/{pid}/exe" if os.readlink(f"/proc/{pid}/exe") == path else None
    # After a plain chroot, the kernel already gives the path from our root.
    return next(filter(os.path.isfile, (f"/proc/{pid}/root{path}", path)), None) if path.startswith("/") else None

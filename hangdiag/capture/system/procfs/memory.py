"""Read a live process's memory through /proc/PID/mem, without pausing it."""

import os

from hangdiag.capture.system.memory import Mapping, Memory, ReadError
from hangdiag.capture.system.sudo import open_for_reading


class LiveMemory(Memory):
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._fd = open_for_reading(f"/proc/{pid}/mem")

    def __enter__(self) -> "LiveMemory":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)

    def read(self, address: int, size: int) -> bytes:
        try:
            data = os.pread(self._fd, size, address) if 0 <= size <= 1 << 24 else b""
        except (OSError, OverflowError) as error:
            raise ReadError(f"cannot read {address:#x}") from error
        if len(data) != size:
            raise ReadError(f"cannot read {size} bytes at {address:#x}")
        return data

    def c_string(self, address: int, limit: int = 128) -> str:
        try:
            data = os.pread(self._fd, limit, address)  # A short read is fine: the next page may be unmapped.
        except (OSError, OverflowError) as error:
            raise ReadError(f"cannot read {address:#x}") from error
        return data.partition(b"\0")[0].decode(errors="replace")

    def file_mappings(self) -> list[Mapping]:
        with open(f"/proc/{self.pid}/maps", errors="replace") as lines:
            rows = [line.split(None, 5) for line in lines if "/" in line]
        return [
            Mapping(int(start, 16), int(end, 16), int(offset, 16), int(inode), path.rstrip().removesuffix(" (deleted)"))
            for span, _, offset, _, inode, path in rows
            for start, end in [span.split("-")]
        ]

    def writable_ranges(self) -> list[range]:
        with open(f"/proc/{self.pid}/maps", errors="replace") as lines:
            spans = [words[0].split("-") for words in map(str.split, lines) if words[1].startswith("rw")]
        return [range(int(start, 16), int(end, 16)) for start, end in spans]

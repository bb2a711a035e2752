"""A process's open files."""

import fcntl
import os
import re
import stat
import termios
from array import array
from collections.abc import Collection
from contextlib import suppress
from typing import Literal

from msgspec.structs import replace

from hangdiag.capture.procfs.text import read_fields, read_text
from hangdiag.capture.system import HOST
from hangdiag.model import OpenFile
from hangdiag.traces.redact import mask_text

MAX_FILES = 20_000
_LOCK = re.compile(r"^lock:\s+\d+: (\w+)\s+\w+\s+(READ|WRITE)", re.MULTILINE)


def file_key(target: str) -> str:
    """From what a link in /proc/PID/fd points to. Paths stand in for inodes, as stat() hangs on a dead mount."""
    return f"{HOST}/{target}"


def link_targets(pid: int) -> dict[int, str]:
    """Raises OSError when the process's descriptors may not be listed."""
    targets = {}
    folder = os.open(f"/proc/{pid}/fd", os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in os.listdir(folder)[:MAX_FILES]:
            with suppress(FileNotFoundError):
                targets[int(name)] = os.readlink(name, dir_fd=folder)
    finally:
        os.close(folder)
    return targets


def read_files(pid: int, waited_on: Collection[int], outside: Collection[str]) -> tuple[OpenFile, ...]:
    files = []
    for fd, target in link_targets(pid).items():
        with suppress(FileNotFoundError):
            files.append(_read_file(pid, fd, target, fd in waited_on, file_key(target) in outside))
    return tuple(files)


def _read_file(pid: int, fd: int, target: str, waited_on: bool, outside: bool) -> OpenFile:
    link, key = f"/proc/{pid}/fd/{fd}", file_key(target)
    if target.startswith("socket:"):
        return OpenFile(fd=fd, kind="socket", key=key, label=target, outside=outside)
    access = os.lstat(link).st_mode & (stat.S_IRUSR | stat.S_IWUSR)
    mode: Literal["r", "w", "rw"] = "r" if access == stat.S_IRUSR else "w" if access == stat.S_IWUSR else "rw"
    if target.startswith("pipe:"):
        return OpenFile(fd=fd, kind="pipe", key=key, label=target, mode=mode, outside=outside)
    if target.endswith("/ptmx"):  # A pseudo-terminal's master shares its key with the far end, as a pipe's ends do.
        far = f"/dev/pts/{read_fields(f'/proc/{pid}/fdinfo/{fd}').get('tty-index')}"
        return OpenFile(fd=fd, kind="tty", key=file_key(far), label=target, peer=far, outside=outside)
    if target.startswith(("/dev/pts/", "/dev/tty", "/dev/console")):
        return OpenFile(fd=fd, kind="tty", key=key, label=target, mode=mode, outside=outside)
    if not target.startswith("/"):
        return OpenFile(fd=fd, kind="other", key=key, label=target, mode=mode)
    file = OpenFile(fd=fd, kind="file", key=key, label=mask_text(target), mode=mode, outside=outside)
    if waited_on and stat.S_ISFIFO(os.stat(link).st_mode):
        return replace(file, kind="fifo")
    if held := _LOCK.search(read_text(f"/proc/{pid}/fdinfo/{fd}")):
        style: Literal["flock", "posix"] = "posix" if held[1] == "POSIX" else "flock"
        return replace(file, lock="shared" if held[2] == "READ" else "exclusive", lock_style=style)
    return file


def with_fill_level(pid: int, pipe: OpenFile) -> OpenFile:
    """For a pipe that has a reader already, so that being one for a moment changes nothing."""
    with suppress(OSError):
        fd = os.open(f"/proc/{pid}/fd/{pipe.fd}", os.O_RDONLY | os.O_NONBLOCK)
        try:
            queued = array("i", [0])
            fcntl.ioctl(fd, termios.FIONREAD, queued)
            return replace(pipe, queued=queued[0], capacity=fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ))
        finally:
            os.close(fd)
    return pipe

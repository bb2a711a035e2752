"""Read the small files of /proc, at a third of the cost of open()."""

import os

from hangdiag.capture.system.sudo import read_refused


def read_bytes(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        data = b""
        while block := os.read(fd, 65536):
            data += block
        return data
    finally:
        os.close(fd)


def read_text(path: str) -> str:
    """Empty when the file is gone or not ours to read."""
    try:
        try:
            data = read_bytes(path)
        except PermissionError as refusal:
            data = read_refused(path, refusal)
        return data.decode(errors="replace")
    except OSError:
        return ""


def read_fields(path: str) -> dict[str, str]:
    """A file of `name: value` lines."""
    return {name: value.strip() for line in read_text(path).splitlines() for name, _, value in [line.partition(":")]}


def read_stat(folder: str) -> list[str]:
    """The fields of `stat`, indexed as proc(5) numbers them. Empty when the process is gone."""
    head, _, tail = read_text(f"{folder}/stat").rpartition(")")
    return ["", *head.split(" (", 1), *tail.split()] if head else []


def list_numbers(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except OSError:
        return []

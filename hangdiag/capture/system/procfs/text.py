"""Read the small files of /proc, through sudo where that is allowed. A file that is gone or refused reads as empty."""

from hangdiag.capture.system.sudo import read_refused
from hangdiag.capture.workers import proc


def read_text(path: str) -> str:
    try:
        try:
            data = proc.read_bytes(path)
        except PermissionError as refusal:
            data = read_refused(path, refusal)
        return data.decode(errors="replace")
    except OSError:
        return ""


def read_fields(path: str) -> dict[str, str]:
    return proc.parse_fields(read_text(path))


def read_stat(folder: str) -> list[str]:
    return proc.parse_stat(read_text(f"{folder}/stat"))

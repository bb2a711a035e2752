"""hangdiag's own one-line messages."""

import contextlib
import os
import select

OWN_FAILURE = 125
_STDERR_PATIENCE_S = 2.0


def reserve_closed_streams() -> None:
    """Keep our own descriptors out of 0, 1 and 2. The placeholders close at exec, so a command sees no change."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def say(text: str) -> None:
    """One line on stderr. One that is closed, full or unread is no reason to fail or hang."""
    printable = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    with contextlib.suppress(OSError):
        if select.select([], [2], [], _STDERR_PATIENCE_S)[1]:
            os.write(2, f"hangdiag: {printable}\n".encode())


def say_internal_error(error: BaseException, consequence: str = "") -> None:
    say(f"internal error ({type(error).__name__}: {error}){consequence}. HANGDIAG_DEBUG=1 shows the traceback")
    if os.environ.get("HANGDIAG_DEBUG"):
        import traceback

        with contextlib.suppress(OSError):
            os.write(2, "".join(traceback.format_exception(error)).encode(errors="replace"))


def spell_duration(seconds: float) -> str:
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= size and not seconds % size:
            return f"{seconds / size:g} {unit}"
    return f"{seconds:g} s"

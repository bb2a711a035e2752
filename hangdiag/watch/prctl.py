"""Linux process attributes. Elsewhere, and where the kernel lacks one, these do nothing."""

import ctypes
import sys

_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_PTRACER = 0x59616D61


def _set(attribute: int, value: int) -> bool:
    if sys.platform != "linux":
        return False
    result: int = ctypes.CDLL(None).prctl(attribute, *map(ctypes.c_ulong, (value, 0, 0, 0)))
    return result == 0


def adopt_orphans() -> bool:
    """Descendants whose parent exits become our children, not init's."""
    return _set(_PR_SET_CHILD_SUBREAPER, 1)


def allow_reader(pid: int) -> None:
    """Under Yama, let a process and its descendants read this one. It survives exec, but not fork."""
    _set(_PR_SET_PTRACER, pid)

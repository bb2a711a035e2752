"""Native stacks through LLDB."""

from __future__ import annotations

from typing import Any

from hangdiag.capture.workers.debugger import Debugger

_DEEPEST = 512


class Service(Debugger):
    def stacks(self, pid: int, ending: bool) -> dict[int, list[tuple[str | None, str | None]]]:
        with self.attached(pid, ending) as process:
            addresses = {thread.GetThreadID(): _addresses(thread) for thread in process}
        return {
            tid: [(address.GetSymbol().GetName(), address.GetModule().GetFileSpec().fullpath) for address in stack]
            for tid, stack in addresses.items()
        }


def _addresses(thread: Any) -> list[Any]:
    """Only this much needs the process paused. Inlined frames would repeat the symbol around them."""
    addresses: list[Any] = []
    for index in range(_DEEPEST):
        frame = thread.GetFrameAtIndex(index)
        if not frame.IsValid():
            break
        if not frame.IsInlined() and not frame.IsArtificial():
            address = frame.GetPCAddress()
            if addresses:
                address.OffsetAddress(2**64 - 1)  # A return address may already lie in the next function.
            addresses.append(address)
    return addresses

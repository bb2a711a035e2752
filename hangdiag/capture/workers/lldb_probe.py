"""Run Python code in a process through LLDB."""

from __future__ import annotations

import json

from hangdiag.capture.workers import guard
from hangdiag.capture.workers.channel import Failure
from hangdiag.capture.workers.debugger import Debugger

# One expression, so that no error can come between taking the GIL and giving it back.
_EXPRESSION = """
int hangdiag_gil = ((int (*)(void)){0:#x})();
((int (*)(const char *, void *)){1:#x})({code}, (void *)0);
((void (*)(int)){2:#x})(hangdiag_gil);
0
"""


class Service(Debugger):
    def run(
        self, pid: int, functions: list[str], code: str, tids: list[int], tolerant_tids: list[int], ending: bool
    ) -> None:
        options = self.lldb.SBExpressionOptions()
        options.SetStopOthers(False)  # Another thread may have the GIL for a moment.
        options.SetTrapExceptions(False)
        options.SetIgnoreBreakpoints(True)
        options.SetTimeoutInMicroSeconds(int(guard.LONGEST_GRACE_S / 2 * 1e6))
        with self.attached(pid, ending, tolerant_tids, guard.LONGEST_GRACE_S) as process:
            target, addresses = process.GetTarget(), []
            for name in functions:
                found = [context.GetSymbol() for context in target.FindSymbols(name, self.lldb.eSymbolTypeCode)]
                if not found:
                    raise Failure("unsupported", f"the process does not export {name}")
                addresses.append(found[0].GetStartAddress().GetLoadAddress(target))
            threads = [*map(process.GetThreadByID, tids), process.GetThreadAtIndex(0)]
            frame = next(thread for thread in threads if thread.IsValid()).GetFrameAtIndex(0)
            error = frame.EvaluateExpression(_EXPRESSION.format(*addresses, code=json.dumps(code)), options).GetError()
            if error.Fail():
                raise Failure("failed", (error.GetCString() or "").strip().partition("\n")[0])

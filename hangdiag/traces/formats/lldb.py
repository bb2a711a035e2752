"""LLDB: `bt` and `bt all`."""

import re

from hangdiag.model import Frame
from hangdiag.normalise.frames import native_frame
from hangdiag.traces.formats.debugger import DebuggerReader

# GitHub turns "#2" into "owner#2" when it copies text between repositories.
_NUMBER = r"[\w./-]{0,100}#(?P<number>\d{1,7})"
_THREAD = re.compile(rf"(?:\* +)?thread {_NUMBER}(?:$|[:,] )")
# PyTorch's C++ errors have "frame #0:" lines too, with neither an address in front nor a backtick.
_FRAME = re.compile(rf"(?:[*-] +)?frame {_NUMBER}: +(?:0x[0-9a-f]{{1,16}}\b *|(?=[^\s`]{{1,200}}`))")
_TID = re.compile(r"\btid = (0x[0-9a-f]{1,16}|\d{1,9})")
_NAME = re.compile(r"\bname = '([^']{1,200})'")
_PLACE = re.compile(r" at (?P<file>[^\s()]{1,500}?):(?P<line>\d{1,9})(?::\d+)?(?: \[\w+\]){0,3}$")
_PROCESS = re.compile(r"Process (\d{1,9}) (stopped|launched|resuming|detached|exited)")


class LldbReader(DebuggerReader):
    tool = "lldb"

    def read(self, line: str) -> bool:
        text = line.strip()
        if frame := _FRAME.match(text):
            self.add_frame(int(frame["number"]), _native(text[frame.end() :]), text)
            if ".dylib`" in text:
                self.dump.platform = "darwin"
        elif heading := _THREAD.match(text):
            tid, name = _TID.search(text), _NAME.search(text)
            thread = self.select(heading["number"], tid=int(tid[1], 16 if "x" in tid[1] else 10) if tid else None)
            thread.name = name[1] if name else thread.name
            if "com.apple.main-thread" in text:
                thread.is_main = True
            self.note_stop(text)
        elif process := _PROCESS.match(text):
            self.attach(int(process[1]))
        elif text.startswith("(lldb)"):
            self.pause()
        else:
            return False
        return True


def _native(text: str) -> Frame:
    library, _, call = text.partition("`")
    place = _PLACE.search(call, max(0, len(call) - 600))
    call = call[: place.start()] if place else call
    # Older releases print "outer [inlined] inner".
    symbol = call.partition(" [inlined] ")[2] or call
    return native_frame(symbol, library or None, place["file"] if place else None, int(place["line"]) if place else 0)

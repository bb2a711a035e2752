"""The Linux kernel's hung-task message."""

import re

from hangdiag.traces.dumps import Dump, Stack
from hangdiag.traces.formats.reader import Reader, message

_HUNG = re.compile(
    r'INFO: task "?(?P<name>.{1,40}?)"?:(?P<tid>\d{1,9}) blocked (?:in I/O wait )?for more than (\d{1,9})'
)
_TASK = re.compile(r"task:(?P<name>.{1,40}?) +state:D .{0,40}?\bpid: {0,9}(?P<tid>\d{1,9})(?: +tgid:(?P<pid>\d{1,9}))?")
# A "?" marks an address that was merely left on the stack.
_FRAME = re.compile(r"(?:^|[ (])(?P<stale>\? )?(?P<function>[A-Za-z_]\w{0,100})[\w.]{0,40}\+0x[0-9a-f]+/0x[0-9a-f]+")


class KernelReader(Reader):
    def read(self, line: str) -> bool:
        if "task" in line and (hung := _HUNG.search(line)):
            self._start(hung).messages.append(message("hung-task", line[hung.start() :], seconds=int(hung[3])))
        elif "state:D" in line and (task := _TASK.search(line)):
            dump = self._dump if self._dump and self._dump.stacks[0].tid == int(task["tid"]) else self._start(task)
            dump.pid = int(task["pid"] or task["tid"])
        elif self._dump is None:
            return False
        elif "RIP: " in line or "</TASK>" in line:
            self.pause()
        elif "+0x" in line and (frame := _FRAME.search(line)):
            if not frame["stale"] and len(self._dump.stacks[0].kernel) < 200:
                self._dump.stacks[0].kernel.append(frame["function"])
        else:
            return False
        return True

    def pause(self) -> None:
        self._dump = None

    def _start(self, task: re.Match[str]) -> Dump:
        dump = self.new_dump("kernel")
        dump.pid, dump.name, dump.platform = int(task["tid"]), task["name"], "linux"
        self.new_stack(dump, Stack(tid=int(task["tid"]), name=task["name"], state="disk"))
        return dump

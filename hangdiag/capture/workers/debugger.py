"""One LLDB debugger for many processes, through the SB API."""

from __future__ import annotations

import contextlib
import glob
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Collection, Iterator
from typing import Any

from hangdiag.capture.workers import guard, hazards, proc
from hangdiag.capture.workers.channel import Failure

_SETTINGS = (
    "target.preload-symbols false",
    "target.load-script-from-symbol-file false",
    "plugin.jit-loader.gdb.enable off",
)
_REFUSALS = ("not permitted", "not allowed", "permission", "ptrace_scope", "already being debugged")


class Debugger:
    def __init__(self, root: str, reported_folder: str) -> None:
        self.lldb = _import_lldb(root, reported_folder)
        self._debugger = self.lldb.SBDebugger.Create(False)
        self._debugger.SetAsync(False)
        for setting in _SETTINGS:
            self._debugger.HandleCommand(f"settings set {setting}")
        self._indexed: set[str] = set()
        self._library_cache = self._debugger.CreateTarget("")

    @contextlib.contextmanager
    def attached(
        self, pid: int, ending: bool, tolerant_tids: Collection[int] = (), grace_s: float = 0.0
    ) -> Iterator[Any]:
        """The paused SBProcess."""
        hazards.require_pausable(pid, ending, tolerant_tids)
        if proc.available():
            os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))  # Be refused now, not after the indexing.
            self._index_symbols(pid)
            hazards.require_pausable(pid, ending, tolerant_tids)
        target, error = self._debugger.CreateTarget(""), self.lldb.SBError()
        with guard.visiting(pid, grace_s):
            process = target.AttachToProcessWithID(self._debugger.GetListener(), pid, error)
            if error.Fail():
                message = error.GetCString() or "attach failed"
                raise Failure("denied" if any(word in message.lower() for word in _REFUSALS) else "failed", message)
            try:
                # LLDB's own breakpoints have negative ids. One that outlived it would kill the target at a dlopen.
                for number in range(-1, -17, -1):
                    target.FindBreakpointByID(number).SetEnabled(False)
                yield process
                if process.GetState() != self.lldb.eStateStopped or process.Detach().Fail():
                    raise Failure("failed", "LLDB lost the process")  # What it read is then nonsense.
            finally:
                if process.GetState() != self.lldb.eStateDetached:
                    process.Detach()
        self._debugger.DeleteTarget(target)

    def _index_symbols(self, pid: int) -> None:
        """Takes seconds for a large library, so do it while the process still runs."""
        paths = {mapping.path for mapping in proc.mappings(pid) if "x" in mapping.permissions}
        if os.readlink(f"/proc/{pid}/exe").endswith(" (deleted)"):
            raise Failure("unsupported", "LLDB cannot read a program whose file was deleted")
        if proc.root(pid):
            raise Failure("unsupported", "LLDB would read this system's libraries in place of the container's")
        for path in filter(os.path.isfile, paths - self._indexed):
            module = self._library_cache.AddModule(path, None, None)
            module.FindSymbols("main")
            module.ResolveFileAddress(module.FindSection(".text").GetFileAddress()).GetSymbol()
        self._indexed |= paths


def _import_lldb(root: str, reported_folder: str) -> Any:
    """Debian's lldb 14 reports a folder that does not exist, links to a missing library and cannot find its server."""
    version = "python{}.{}".format(*sys.version_info)
    places = [f"{reported_folder}/lldb/__init__.py", *glob.glob(f"{root}/lib*/{version}/*-packages/lldb/__init__.py")]
    package = os.path.dirname(next(filter(os.path.exists, places), ""))
    if not package:
        raise Failure("missing", f"the LLDB in {root} has no Python module")
    if os.path.exists(server := f"{root}/bin/lldb-server") and sys.platform == "linux":
        os.environ.setdefault("LLDB_DEBUGSERVER_PATH", server)
    links = glob.glob(f"{package}/_lldb*.so")
    if links and not any(map(os.path.exists, links)):
        library = next(filter(os.path.exists, glob.glob(f"{root}/lib*/liblldb.so*")))
        loader = importlib.machinery.ExtensionFileLoader("_lldb", library)
        extension = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("_lldb", loader, origin=library))
        sys.modules["_lldb"] = sys.modules["lldb._lldb"] = extension
        loader.exec_module(extension)
    sys.path.insert(0, os.path.dirname(package))
    return importlib.import_module("lldb")

"""LLDB, through its Python module. That works only in the Python it was built for, so it runs in a worker."""

import glob
import json
import os
import re
import shutil
import sys
from functools import cache

from hangdiag.capture.native.collector import AttachingCollector, Terms
from hangdiag.capture.system.tools import run_tool
from hangdiag.capture.system.worker_client import Worker
from hangdiag.capture.workers.channel import Failure

_INSTALL = "Install LLDB: `apt install lldb`, `conda install -c conda-forge lldb` or `xcode-select --install`."
_LOOKUP_WAIT_S = 15.0


def lldb_worker(module: str, *, sudo: bool) -> Worker:
    python, root, module_folder = _installation(os.environ.get("PATH", os.defpath))
    return Worker(module, root, module_folder, python=python, sudo=sudo)


class Lldb(AttachingCollector):
    name = "lldb"
    processes_per_worker = 32  # Each debugger indexes the libraries anew.

    def __init__(self, terms: Terms) -> None:
        super().__init__(terms, lldb_worker("lldb_stacks", sudo=terms.sudo))


@cache
def _installation(search_path: str) -> tuple[str, str, str]:
    """LLDB's own Python, its root folder, and the folder that it reports for its module."""
    programs = _programs(search_path)
    for program in programs:
        folder = os.path.dirname(program)
        # LLDB names the first Python on PATH as its own, whatever it was built for.
        path = {"PATH": f"{folder}:/usr/bin:/bin"}
        answer = run_tool([program, "--print-script-interpreter-info"], _LOOKUP_WAIT_S, environment=path)
        try:
            info = json.loads(answer.stdout)
            if os.path.exists(info["executable"]):
                return info["executable"], os.path.dirname(folder), info["lldb-pythonpath"]
        except (ValueError, KeyError):
            continue
    detail = f"{programs[0]} has no Python support, or is older than 14" if programs else "no lldb is on PATH"
    raise Failure("missing", detail, _INSTALL)


def _programs(search_path: str) -> list[str]:
    """In the order of PATH; within a folder `lldb`, then versioned names such as `lldb-18`, newest first."""
    found = []
    for folder in filter(os.path.isabs, search_path.split(os.pathsep)):
        names = glob.glob(f"{glob.escape(folder)}/lldb-[0-9]*")
        versions = {name: int(match[1]) for name in names if (match := re.search(r"-(\d+)(?:\.\d+)?$", name))}
        found += [f"{folder}/lldb", *sorted(versions, key=versions.__getitem__, reverse=True)]
    if sys.platform == "darwin" and run_tool(["/usr/bin/xcode-select", "-p"], _LOOKUP_WAIT_S).returncode:
        # Without the developer tools, Apple's lldb is a stub that opens a dialog.
        found = [program for program in found if program != "/usr/bin/lldb"]
    return list(dict.fromkeys(os.path.realpath(program) for program in found if shutil.which(program)))

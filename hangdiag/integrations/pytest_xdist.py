"""In pytest-xdist's controller: turns a worker that its watcher ended into one failed test."""

import functools
import shutil
import tempfile
from pathlib import Path
from typing import Any

import pytest

# A key of workerinput. The watcher writes the phase on the file's first line, and the diagnosis below.
VERDICT_FILE = "hangdiag_verdict_file"


class HungWorkers:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._folder: Path | None = None
        self._verdicts: dict[str, str] = {}

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if not self._folder:
            self._folder = Path(tempfile.mkdtemp(prefix="hangdiag-"))
            self._config.add_cleanup(functools.partial(shutil.rmtree, self._folder, ignore_errors=True))
        node.workerinput[VERDICT_FILE] = str(self._folder / node.gateway.id)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        try:
            phase, _, text = Path(node.workerinput[VERDICT_FILE]).read_text("utf-8").partition("\n")
        except OSError:
            return
        self._verdicts[node.gateway.id] = text
        distributor: Any = self._config.pluginmanager.getplugin("dsession")
        if phase == "collection":
            # Every replacement worker would hang in the same place.
            distributor.shouldstop = "hangdiag ended a worker that hung during collection"
            distributor._max_worker_restart = 0
            return
        # xdist gives up after a few crashes, in case they are endless. Hung tests are not.
        distributor._failed_nodes_count -= 1
        if hung := _requeue_all_but_the_hung_test(distributor.sched, node):
            distributor.handle_crashitem(hung, node)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_handlecrashitem(self, report: Any) -> None:
        if text := self._verdicts.pop(report.node.gateway.id, None):
            report.longrepr = text
            report.when = "call"  # Left as xdist sets it, JUnit shows an error in setup.


def _requeue_all_but_the_hung_test(scheduler: Any, node: Any) -> str | None:
    """--dist loadscope, loadfile and loadgroup would give the hung test to the next worker, and the next."""
    groups = getattr(scheduler, "assigned_work", {}).get(node, {})
    hung = None
    for scope in list(groups):
        is_done = groups.pop(scope)
        pending = [test for test, done in is_done.items() if not done]
        if pending and not hung:
            hung = pending.pop(0)
            is_done[hung] = True
        if pending:
            scheduler.workqueue[scope] = is_done
    return hung

"""Inside a watched pytest process: tells the watcher what is running, and shows its verdict on an xdist worker."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Generator
from pathlib import Path
from typing import Any, ClassVar

import pytest

from hangdiag.integrations.pytest_link import Link
from hangdiag.watch import settings

_SHARED_OPTIONS = ("stall", "timeout", "on-stall", "report-dir", "native", "native-all", "probe", "sudo", "rules")
_JUNIT_INI = ("suite_name", "logging", "duration_report", "family", "log_passing_tests")
_VERDICT_FILE = "hangdiag_verdict_file"
_Wrapper = Generator[None, object, None]


class WatchedSession:
    # pytest.main() may be called many times in one process; only the last run's watcher stays for the exit.
    _awaiting_exit: ClassVar[list[Link]] = []

    def __init__(self, config: pytest.Config, flags: dict[str, object]) -> None:
        values = _read_settings(flags)
        while self._awaiting_exit:
            self._awaiting_exit.pop().close()
        self._config = config
        self._keeps_results = False
        self._test: str | None = None
        self._debugging = False
        self._verdict_folder: str | None = None
        self._verdicts: dict[str, str] = {}
        self._link = Link()
        self._link.send("settings", values=values)
        self._enter("collection", "conftest.py")
        config.add_cleanup(self._leave)

    def _enter(self, phase: str, name: str, **limits: object) -> None:
        if not self._debugging:
            self._link.send("phase", phase=phase, name=name, tid=threading.get_native_id(), **limits)

    def _rest(self) -> None:
        self._link.send("rest")

    def _leave(self) -> None:
        """A program that called pytest.main() may go on, so watching resumes only when the interpreter shuts down."""
        self._rest()
        self._awaiting_exit.append(self._link)
        # Unlike atexit's, this callback comes before the join of non-daemon threads.
        with contextlib.suppress(RuntimeError):
            threading._register_atexit(self._enter_exit)  # type: ignore[attr-defined]
        if self._verdict_folder:
            shutil.rmtree(self._verdict_folder, ignore_errors=True)

    def _enter_exit(self) -> None:
        self._debugging = False
        self._enter("exit", f"after {self._test}" if self._test else "pytest")

    def pytest_configure(self, config: pytest.Config) -> None:
        if worker := getattr(config, "workerinput", None):
            self._link.send("worker", verdict_file=worker.get(_VERDICT_FILE))
        elif path := getattr(config.option, "xmlpath", None):
            self._keeps_results = True
            ini = [config.getini(f"junit_{name}") for name in _JUNIT_INI]
            self._link.send("junit", arguments=[path, config.option.junitprefix, *ini])

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._debugging = False
        self._enter("collection", collector.nodeid or ".")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self) -> _Wrapper:
        # Between tests an xdist worker waits for work, and the controller for the workers, who have their own watchers.
        self._rest()
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> _Wrapper:
        self._test, self._debugging = item.nodeid, False
        self._enter_setup(item)  # A plugin that forks for each test runs the later hooks in its child.
        yield
        self._rest()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> _Wrapper:
        self._enter_setup(item)
        yield

    def _enter_setup(self, item: pytest.Item) -> None:
        try:
            limits = _marked_limits(item)
        except settings.SettingError:
            limits = {}  # The next hook fails the test.
        self._enter("setup", item.nodeid, **limits)

    @pytest.hookimpl(specname="pytest_runtest_setup")
    def pytest_runtest_setup_check_marker(self, item: pytest.Item) -> None:
        try:
            _marked_limits(item)
        except settings.SettingError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> _Wrapper:
        self._enter("call", item.nodeid)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> _Wrapper:
        self._enter("teardown", item.nodeid)
        yield

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._keep(report)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._keep(report)

    def _keep(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if self._keeps_results:
            # Other plugins hang anything on a report; one that cannot be sent must not stop the run.
            with contextlib.suppress(Exception):
                data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
                self._link.send("result", report=data)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> _Wrapper:
        self._enter_exit()
        yield
        self._link.send("junit-written")

    @pytest.hookimpl(optionalhook=True)
    def pytest_enter_pdb(self) -> None:
        self._debugging = True
        self._rest()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._rest()
        self._verdict_folder = self._verdict_folder or tempfile.mkdtemp(prefix="hangdiag-")
        node.workerinput[_VERDICT_FILE] = os.path.join(self._verdict_folder, node.gateway.id)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        try:
            phase, _, text = Path(node.workerinput[_VERDICT_FILE]).read_text("utf-8").partition("\n")
        except (OSError, KeyError):
            return
        self._verdicts[node.gateway.id] = text
        distributor: Any = self._config.pluginmanager.getplugin("dsession")
        if phase == "collection" and distributor:
            # Every replacement worker would hang in the same place.
            distributor.shouldstop = "hangdiag ended a worker that hung during collection"
            distributor._max_worker_restart = 0
        elif distributor:
            # xdist gives up after a few crashes, in case they are endless. Hung tests are not.
            distributor._failed_nodes_count -= 1

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_handlecrashitem(self, report: Any) -> None:
        if text := self._verdicts.pop(report.node.gateway.id, None):
            report.longrepr = text
            report.when = "call"  # Left as xdist sets it, the report shows as an error of unknown kind.


def _read_settings(flags: dict[str, object]) -> dict[str, Any]:
    values = {}
    try:
        for name in _SHARED_OPTIONS:
            given = name in flags
            value = settings.parse(name, flags[name], f"--hangdiag-{name}") if given else settings.configured(name)
            if value is not None:
                values[name.replace("-", "_")] = value
        settings.load_signatures(values.get("rules", ()))
    except settings.SettingError as error:
        raise pytest.UsageError(f"hangdiag: {error}") from None
    return values


def _marked_limits(item: pytest.Item) -> dict[str, float | None]:
    """The closest marker that sets a limit wins."""
    limits: dict[str, float | None] = {}
    for marker in item.iter_markers("hangdiag"):
        given = dict(zip(["timeout"], marker.args, strict=False)) | dict(marker.kwargs)
        if len(marker.args) > 1 or given.keys() - {"timeout", "stall"}:
            raise settings.SettingError("@pytest.mark.hangdiag takes only timeout= and stall=")
        for name, value in given.items():
            parsed = settings.parse(name, "none" if value is None else value, f"@pytest.mark.hangdiag({name}=)")
            limits.setdefault(name, parsed)
    return limits

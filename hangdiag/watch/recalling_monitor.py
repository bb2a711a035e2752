"""A monitor that keeps its latest look, for a report that is owed when there is no time for another."""

from typing import Any

from hangdiag.model import Snapshot
from hangdiag.watch.monitor import Monitor


class RecallingMonitor(Monitor):
    latest: Snapshot | None = None  # With the command alive.

    def _look(self, *arguments: Any, **options: Any) -> Snapshot:
        snapshot = super()._look(*arguments, **options)
        if any(each.pid == self._observer.root_pid and each.state != "zombie" for each in snapshot.processes):
            self.latest = snapshot
        return snapshot

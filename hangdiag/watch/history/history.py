"""Remembers what is on no stack any more: processes that exited and how, threads that ended, forks."""

import select
import socket
import threading
import time
from collections.abc import Callable, Iterable

import psutil

from hangdiag.model import Event
from hangdiag.watch.children import thread_ids
from hangdiag.watch.history.kernel import KernelEvents, read_name
from hangdiag.watch.history.lineage import Lineage
from hangdiag.watch.history.polling import Poller

_BATCH_S = 0.1
_POLLING_CORE_SHARE = 0.003
_LONGEST_POLL_S = 10.0


class History:
    def __init__(
        self,
        root_pid: int,
        connector: socket.socket | None,
        *,
        launched_at: float | None = None,
        orphans: Callable[[], Iterable[int]] = tuple,
    ) -> None:
        """`connector` comes from kernel.subscribe. `launched_at`: the root was started after that call."""
        self._lock = threading.Lock()
        self._lineage = Lineage(launched_at or time.monotonic())
        self._poller = Poller(self._lineage, orphans)
        self._kernel = KernelEvents(connector, self._lineage) if connector else None
        with self._lock:
            # The kernel reports this thread's own start, if it reports anything.
            threading.Thread(target=self._keep_up, name="history", daemon=True).start()
            tids = [] if launched_at else thread_ids(root_pid)
            self._lineage.found(root_pid, None, read_name(root_pid), tids)
            if not launched_at:
                self._poller.look(note_forks=False)
            self._catch_up()
            if self._kernel and not self._kernel.delivers:
                self._kernel.connector.close()
                self._kernel = None

    def events(self) -> tuple[Event, ...]:
        with self._lock:
            self._catch_up()
            return self._lineage.events()

    def processes(self) -> list[psutil.Process]:
        """The live members. Where orphans cannot be adopted, nothing else leads to them."""
        with self._lock:
            self._catch_up()
            self._poller.look()
            return list(self._poller.processes.values())

    def _catch_up(self) -> None:
        if not self._kernel or not self._kernel.read():
            self._poller.look()

    def _keep_up(self) -> None:
        while True:
            began = time.thread_time()
            with self._lock:
                self._catch_up()
            if self._kernel:
                time.sleep(_BATCH_S)
                arrival = select.poll()
                arrival.register(self._kernel.connector, select.POLLIN)
                arrival.poll()
            else:
                time.sleep(min(max(_BATCH_S, (time.thread_time() - began) / _POLLING_CORE_SHARE), _LONGEST_POLL_S))

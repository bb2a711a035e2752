"""It starts paused. A signal closes the ExitStack that holds the pause lock."""

import contextlib
import signal
import threading

from outside import signal_later

gate = threading.Lock()
with contextlib.ExitStack() as pause:
    pause.enter_context(gate)
    signal.signal(signal.SIGUSR1, lambda *_: pause.close())
    signal_later("USR1")
    with gate:
        print("finished")

"""A daemon in signal.pause()."""

import signal

from outside import signal_later

signal.signal(signal.SIGUSR1, lambda *_: print("finished"))
signal_later("USR1")
signal.pause()

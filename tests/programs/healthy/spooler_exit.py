"""The script starts its service thread and falls off the end. SIGTERM stops it cleanly."""

import signal
import threading

from outside import signal_later

stop = threading.Event()


def spool():
    stop.wait()
    print("finished")


signal.signal(signal.SIGTERM, lambda *_: stop.set())
threading.Thread(target=spool, name="spooler").start()
signal_later("TERM")

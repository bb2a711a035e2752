"""A signal arrives while the main thread holds the lock that its handler takes."""

import os
import signal
import threading
import time

state_lock = threading.Lock()


def reload_settings(number, frame):
    with state_lock:
        print("reloaded")


def update():
    with state_lock:
        os.kill(os.getpid(), signal.SIGHUP)
        time.sleep(60)


signal.signal(signal.SIGHUP, reload_settings)
update()

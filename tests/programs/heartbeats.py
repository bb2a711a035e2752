"""Threads that sleep and then act. Those whose names begin with `inert` can do nothing to another thread's wait."""

import contextlib
import functools
import logging
import os
import sys
import threading
import time
import warnings
from datetime import datetime

log, stop, lock, hooks = logging.getLogger("beats"), threading.Event(), threading.Lock(), []
own_lock = threading.Lock()


def inert_printer(began):
    for beat in range(1000):
        with own_lock:
            time.sleep(1000)
        print(f"{os.getpid()}: {beat} at {time.monotonic() - began:.1f}", file=sys.stderr, flush=True)


def inert_logger(_):
    while not stop.wait(1000):
        log.info("alive at %s", datetime.now().isoformat())


class InertCounter(threading.Thread):
    def run(self):
        self.beats = 0
        while not stop.wait(1000):
            self.beats += 1


def sets_an_event(_):
    time.sleep(1000)
    stop.set()


def releases(_):
    time.sleep(1000)
    lock.release()


def exits(_):
    time.sleep(1000)
    os._exit(1)


def imports_late(_):
    time.sleep(1000)
    from recovery import run

    run()


def opens_a_file(_):
    time.sleep(1000)
    open("stalled", "w").close()


def computes_a_name(_):
    time.sleep(1000)
    getattr(os, "".join("abort"))()


def has_a_default(_, *, then=os.abort):
    time.sleep(1000)
    then()


def calls_hooks(_):
    time.sleep(1000)
    hooks[0]()


def drains_a_stream(_):
    time.sleep(1000)
    for _line in sys.stdin:
        pass


def warns(_):
    time.sleep(1000)
    warnings.warn("late", stacklevel=1)


class Resource:
    def __exit__(self, *_):
        os.abort()

    __enter__ = functools.partial(print)


def enters_a_manager(_):
    time.sleep(1000)
    with resource, contextlib.nullcontext():
        pass


resource = Resource()
lock.acquire()
threading.Thread(target=lambda: lock.acquire()).start()
exec("".join(sys.argv[1:]))
hooks.append(functools.partial(os.kill, 0, 0))
for name, function in list(globals().items()):
    if type(function) is type(exits) and function.__module__ == __name__ and name != "function":
        threading.Thread(target=function, name=name, args=[time.monotonic()]).start()
InertCounter(name="inert_counter").start()
print("ready", flush=True)

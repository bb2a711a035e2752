"""Ctrl-C ends a wait on a queue; a second one ends the clean-up."""

import queue
import threading


def consume():
    try:
        print("ready", flush=True)
        queue.Queue().get()
    finally:
        threading.Event().wait()


consume()

"""A finalizer waits for a confirmation from a thread that has ended."""

import threading


class Uploader:
    def __init__(self):
        self.drained = threading.Event()

    def __del__(self):
        self.drained.wait()


uploader = Uploader()

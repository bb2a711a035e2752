"""Two workers take two locks in opposite orders, in a job that shuts down cleanly on SIGTERM."""

import os
import signal
import threading

stock, orders, both = threading.Lock(), threading.Lock(), threading.Barrier(2)


def restock():
    with stock:
        both.wait()
        with orders:
            pass


def ship():
    with orders:
        both.wait()
        with stock:
            pass


signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
workers = [threading.Thread(target=each) for each in (restock, ship)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()

"""A process pool's task takes a lock twice."""

import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor


def render(page):
    lock = threading.Lock()
    with lock, lock:
        return page


def render_all():
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        return pool.submit(render, 1).result()


render_all()

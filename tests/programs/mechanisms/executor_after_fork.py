"""A forked child submits work to a thread pool whose worker stayed in the parent."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

pool = ThreadPoolExecutor(1)


def resize():
    return pool.submit(abs, -1).result()


resize()
child = multiprocessing.get_context("fork").Process(target=resize)
child.start()
child.join()

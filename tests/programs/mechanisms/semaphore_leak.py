"""An error path keeps a permit, until none is left."""

import threading

permits = threading.Semaphore(2)


def fetch(number):
    permits.acquire()
    if number % 2:
        return
    permits.release()


for number in range(10):
    fetch(number)

"""The main thread waits on a queue that nobody fills. A heartbeat looks on."""

import queue
import threading
import time


def heartbeat():
    while True:
        time.sleep(600)


def next_job(jobs):
    return jobs.get()


def test_takes_a_job():
    threading.Thread(target=heartbeat, name="heartbeat", daemon=True).start()
    print("ready", flush=True)
    next_job(queue.Queue())


if __name__ == "__main__":
    test_takes_a_job()

"""Rebuilds an index on SIGHUP and stops on SIGTERM. The main thread joins the worker."""

import queue
import signal
import threading

from outside import signal_later

requests = queue.SimpleQueue()


def serve():
    while requests.get() != "stop":
        print("index rebuilt")


signal.signal(signal.SIGHUP, lambda *_: requests.put("rebuild"))
signal.signal(signal.SIGTERM, lambda *_: requests.put("stop"))
worker = threading.Thread(target=serve, name="indexer")
worker.start()
# Only one: of two at once, the second may go to the worker, and then Python does not wake the main thread for it.
signal_later("TERM")
worker.join()
print("finished")

"""Geocode addresses through a cache, with log records written by a thread that is stopped at exit."""

import atexit
import logging
import logging.handlers
import queue
import threading
import time

from cachetools import TTLCache, cached

log = logging.getLogger("geocode")
places = TTLCache(100, ttl=60)
places_lock = threading.Lock()


class LogShipper:
    def __init__(self):
        self.records = queue.SimpleQueue()
        self.thread = threading.Thread(target=self.ship_records, name="shipper")
        self.thread.start()
        atexit.register(self.stop)

    def ship_records(self):
        for record in iter(self.records.get, None):
            print(record.getMessage(), flush=True)

    def stop(self):
        self.records.put(None)
        self.thread.join()


@cached(places, lock=places_lock)
def geocode(address):
    log.warning("not cached: %s", address)
    return len(address) * 1.5, len(address) * -0.5


def expire_places():
    while True:
        time.sleep(1)
        with places_lock:
            places.expire()


def main():
    log.addHandler(logging.handlers.QueueHandler(LogShipper().records))
    threading.Thread(target=expire_places, daemon=True).start()
    print([geocode(address) for address in ("1 Mill Lane", "2 High Street", "1 Mill Lane")], flush=True)


if __name__ == "__main__":
    main()

"""Make thumbnails in a thread pool, and shut down cleanly on SIGTERM."""

import os
import signal
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor


class Service:
    def __init__(self, quota):
        self.quota = quota
        self.running = True
        self.ticks = 0
        self.pool = ThreadPoolExecutor(4, thread_name_prefix="thumbs")
        signal.signal(signal.SIGTERM, self.on_terminate)

    def on_terminate(self, number, frame):
        self.running = False
        self.pool.shutdown(cancel_futures=True)

    def shrink(self, image):
        if len(image) > self.quota:
            os.kill(os.getpid(), signal.SIGTERM)
            return None
        return zlib.compress(image[::16])

    def accept_uploads(self, images):
        for image in images:
            if not self.running:
                break
            self.pool.submit(self.shrink, image)

    def keep_clock(self):
        while True:
            time.sleep(1)
            self.ticks += 1


def main():
    service = Service(quota=1000)
    threading.Thread(target=service.keep_clock, daemon=True).start()
    service.accept_uploads([bytes(4096)] * 10_000)
    print("stopped")


if __name__ == "__main__":
    main()

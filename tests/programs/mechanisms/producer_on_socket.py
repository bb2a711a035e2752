"""A consumer starves because its producer waits on a socket. A counter ticks beside them."""

import queue
import socket
import threading
import time


class Feed:
    def __init__(self):
        self.listener, self.rows, self.ticks = socket.create_server(("127.0.0.1", 0)), queue.Queue(), 0

    def tick(self):
        while True:
            self.ticks += 1
            print("backlog", self.rows.qsize(), flush=True)
            time.sleep(0.2)

    def download(self):
        connection = socket.create_connection(self.listener.getsockname())
        self.rows.put(connection.recv(100))

    def consume(self):
        for job in (self.tick, self.download):
            threading.Thread(target=job, daemon=True).start()
        return self.rows.get()


Feed().consume()

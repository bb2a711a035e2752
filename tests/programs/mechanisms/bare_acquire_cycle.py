"""Two threads take two locks in opposite orders with acquire() and release()."""

import threading


class Store:
    def __init__(self):
        self.rows, self.index, self.both = threading.Lock(), threading.Lock(), threading.Barrier(2)

    def insert(self):
        self.rows.acquire()
        self.both.wait()
        self.index.acquire()
        self.index.release()
        self.rows.release()

    def reindex(self):
        self.index.acquire()
        self.both.wait()
        self.rows.acquire()
        self.rows.release()
        self.index.release()


store = Store()
threading.Thread(target=store.reindex, daemon=True).start()
store.insert()

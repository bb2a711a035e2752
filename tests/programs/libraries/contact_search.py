"""Search an address book with a Python SQL function while another thread looks contacts up."""

import sqlite3
import threading
import time
import unicodedata


def fold(name):
    return unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()


class AddressBook:
    def __init__(self):
        self.db = sqlite3.connect(":memory:", check_same_thread=False)
        self.db.create_function("fold", 1, fold)
        self.db.execute("create table contacts (id integer primary key, name text)")
        self.db.executemany("insert into contacts values (?, ?)", [(n, f"Zoë {n}") for n in range(50_000)])
        self.recent = []

    def search_names(self):
        for digits in range(100):
            query = "select count(*) from contacts where fold(name) like ?"
            self.recent.append(self.db.execute(query, (f"zoe {digits}%",)).fetchone())

    def resolve_callers(self):
        for number in range(2000):
            self.db.execute("select name from contacts where id = ?", (number,)).fetchone()
            time.sleep(0.002)

    def trim_recent(self):
        while True:
            time.sleep(1)
            del self.recent[:-10]


def main():
    book = AddressBook()
    threading.Thread(target=book.trim_recent, daemon=True).start()
    workers = [threading.Thread(target=job) for job in (book.search_names, book.resolve_callers)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    print(book.recent)


if __name__ == "__main__":
    main()

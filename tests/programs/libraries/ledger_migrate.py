"""Import entries into an SQLite ledger and stamp its version, retrying while it is busy."""

import contextlib
import sqlite3
import tempfile
import threading
import time
from pathlib import Path

from tenacity import retry, retry_if_exception_type, wait_fixed


class Ledger:
    def __init__(self, path):
        self.path = path
        self.size = 0
        self.db = sqlite3.connect(path)
        self.db.executescript("create table entries (cents); create table versions (number);")

    def import_entries(self, amounts):
        self.db.executemany("insert into entries values (?)", [(amount,) for amount in amounts])

    @retry(retry=retry_if_exception_type(sqlite3.OperationalError), wait=wait_fixed(0.3))
    def stamp_version(self, number):
        with contextlib.closing(sqlite3.connect(self.path, timeout=1)) as db, db:
            db.execute("insert into versions values (?)", (number,))

    def migrate(self):
        self.import_entries(range(500))
        self.stamp_version(2)
        self.db.commit()

    def watch_size(self):
        while True:
            self.size = self.path.stat().st_size
            time.sleep(2)


def main():
    with tempfile.TemporaryDirectory() as folder:
        ledger = Ledger(Path(folder, "ledger.db"))
        threading.Thread(target=ledger.watch_size, daemon=True).start()
        ledger.migrate()
        print("migrated")


if __name__ == "__main__":
    main()

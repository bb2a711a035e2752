"""Record a sale while a stocktake in another process holds the database's write lock."""

import multiprocessing
import sqlite3
import tempfile
import threading
import time

from sqlalchemy import create_engine, text


def stocktake(path, begun):
    db = sqlite3.connect(path, isolation_level=None)
    db.execute("begin immediate")
    begun.set()
    for shelf in range(20):
        time.sleep(0.7)
        db.execute("insert into stock values (?, 10)", (shelf,))
    db.execute("commit")


def record_sale(engine, shelf):
    with engine.begin() as connection:
        return connection.execute(text("update stock set units = units - 1 where shelf = :n"), {"n": shelf}).rowcount


def expire_baskets(baskets):
    while True:
        time.sleep(2)
        baskets.clear()


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/stock.db"
        engine = create_engine(f"sqlite:///{path}", connect_args={"timeout": 60})
        with engine.begin() as connection:
            connection.execute(text("create table stock (shelf, units)"))
        engine.dispose()
        begun = multiprocessing.Event()
        counter = multiprocessing.Process(target=stocktake, args=(path, begun))
        counter.start()
        threading.Thread(target=expire_baskets, args=({},), daemon=True).start()
        begun.wait()
        print("updated", record_sale(engine, 3))
        counter.join()


if __name__ == "__main__":
    main()

"""Price orders in parallel, recording each in an audit table."""

import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session


class Exporter:
    def __init__(self, url):
        self.engine = create_engine(url, pool_size=3, max_overflow=0, pool_timeout=None)
        self.pool_status = ""
        with self.engine.begin() as connection:
            connection.execute(text("create table orders (id integer primary key, cents integer)"))
            connection.execute(text("create table audit (order_id integer)"))
            connection.execute(text("insert into orders values (:n, :n * 250)"), [{"n": n} for n in range(9)])

    def record_audit(self, order):
        with Session(self.engine) as session, session.begin():
            session.execute(text("insert into audit values (:n)"), {"n": order})

    def export_order(self, order):
        with Session(self.engine) as session:
            cents = session.scalar(text("select cents from orders where id = :n"), {"n": order})
            time.sleep(0.7)  # The tax service.
            self.record_audit(order)
            return cents * 1.2

    def sample_pool(self):
        while True:
            self.pool_status = self.engine.pool.status()
            time.sleep(1)


def main():
    with tempfile.TemporaryDirectory() as folder:
        exporter = Exporter(f"sqlite:///{folder}/shop.db")
        threading.Thread(target=exporter.sample_pool, daemon=True).start()
        with ThreadPoolExecutor(3) as pool:
            print(sum(pool.map(exporter.export_order, range(9))))


if __name__ == "__main__":
    main()

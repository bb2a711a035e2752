"""Summarise a sales file, then forecast each store in a worker process."""

import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import polars as pl


def forecast_store(path, store):
    sales = pl.scan_parquet(path).filter(pl.col("store") == store)
    return sales.group_by("week").agg(pl.col("units").mean()).collect()["units"].mean()


class Planner:
    def __init__(self, path):
        self.path = path
        self.uptime = 0

    def count_uptime(self):
        while True:
            time.sleep(1)
            self.uptime += 1

    def list_stores(self):
        return pl.scan_parquet(self.path).group_by("store").len().collect()["store"].to_list()

    def plan(self):
        stores = self.list_stores()
        with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("fork")) as pool:
            return list(pool.map(forecast_store, [self.path] * len(stores), stores))


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sales.parquet")
        rows = range(20_000)
        pl.DataFrame({"store": [n % 4 for n in rows], "week": [n % 53 for n in rows], "units": rows}).write_parquet(
            path
        )
        planner = Planner(path)
        threading.Thread(target=planner.count_uptime, daemon=True).start()
        print(planner.plan())


if __name__ == "__main__":
    main()
